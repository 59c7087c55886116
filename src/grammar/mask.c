/* Each slice of the vocabulary is judged as a whole if that can be done, and walked otherwise. Masks that
 * took long are kept. Neither changes a mask. */
#include "grammar/mask.h"

#include <stdlib.h>

#include "base/hash.h"
#include "grammar/verdict.h"

enum { WORTH_KEEPING = 1000 };

/* ---- Whole slices ---- */

static bool has(const ead_slice *slice, ead_character_kind kind) {
    return (slice->first_kinds | slice->later_kinds) >> kind & 1;
}

/* Within JSON. `loose` says that white space may stand between its tokens. */
static ead_verdict judge_json(const ead_token_trie *trie, ead_frames *frames, const ead_value *v,
                              const ead_slice *slice, bool loose) {
    if (v->missing)
        return EAD_NO_TOKENS;
    if (v->phase == EAD_IN_RAW)
        return ead_value_judge(trie, frames, v, slice);
    /* No token here has both a control character and a }, with which it could leave the JSON first. */
    if (has(slice, EAD_CONTROL))
        return loose ? EAD_UNSURE : EAD_NO_TOKENS;
    return v->phase == EAD_IN_STRING && !has(slice, EAD_QUOTE) ? ead_value_judge(trie, frames, v, slice)
                                                               : EAD_UNSURE;
}

/* Every tag that ends a raw string ends with a >. A token may begin one even where the string has no room for
 * it as text, so only a verdict on the whole slice holds. */
static ead_verdict judge_raw_string(const ead_token_trie *trie, ead_matcher *m, ead_track track,
                                    const ead_slice *slice) {
    if (has(slice, EAD_ANGLE) || !ead_track_as_text(m, &track) || track.value.missing)
        return EAD_UNSURE;
    const ead_verdict v = ead_value_judge(trie, &m->frames, &track.value, slice);
    return v.characters == EAD_UNBOUNDED ? v : EAD_UNSURE;
}

static ead_verdict judge_call(const ead_token_trie *trie, ead_matcher *m, const ead_place *p,
                              const ead_slice *slice) {
    const ead_track *track = &p->tracks[0];
    if (ead_track_in_raw_string(track))
        return judge_raw_string(trie, m, *track, slice);
    if (!ead_track_in_json(m, track) || !ead_value_in_string(&track->value))
        return EAD_UNSURE;
    return judge_json(trie, &m->frames, &track->value, slice,
                      m->script->convention->syntax != EAD_SYNTAX_EXACT_JSON);
}

static ead_verdict judge(const ead_token_trie *trie, ead_matcher *m, const ead_place *p,
                         const ead_slice *slice) {
    const ead_scene *scene = &m->script->scenes.data[p->scene];
    const ead_value *answer = &p->tracks[0].value;
    if (!slice->whole)
        return EAD_UNSURE;
    if (p->in_call)
        return judge_call(trie, m, p, slice);
    if (!p->scene)
        return judge_json(trie, &m->frames, answer, slice, false);
    if (p->character.missing)
        return EAD_NO_TOKENS;
    if (scene->near_effect || has(slice, EAD_ANGLE) || has(slice, EAD_QUOTE))
        return EAD_UNSURE;
    if (scene->free)
        return EAD_ALL_TOKENS;
    const ead_verdict v = judge_json(trie, &m->frames, answer, slice, true);
    return v.characters == EAD_UNBOUNDED ? v : EAD_UNSURE;
}

/* Eight words at a time, which compilers turn into vectors. */
static void add_common(uint32_t *restrict mask, const uint32_t *a, const uint32_t *b, size_t words) {
    for (size_t i = 0; i < words; i += 8)
        for (size_t j = 0; j < 8; j++)
            mask[i + j] |= a[i + j] & b[i + j];
}

static void add_slice(const ead_token_trie *trie, const ead_slice *slice, uint32_t characters,
                      uint32_t *mask) {
    if (characters && slice->mask)
        add_common(mask, slice->mask, trie->up_to + ead_min(characters, slice->longest) * trie->words,
                   trie->words);
    for (uint32_t i = slice->first_id; characters && !slice->mask && i < slice->first_id + slice->n_ids; i++)
        if (trie->characters[i] <= characters)
            ead_mask_add(mask, trie->ids[i]);
}

/* ---- Token by token ---- */

/* Returns how many steps it took. `refused` notes the first bytes that failed, for the next slice. */
static size_t walk(const ead_masker *k, ead_matcher *m, const ead_slice *slice, uint32_t *mask,
                   bool refused[256]) {
    const ead_trie_node *nodes = k->trie->nodes;
    size_t steps = 0;
    for (uint32_t at = slice->first_node; at < slice->first_node + slice->n_nodes; steps++) {
        const ead_trie_node node = nodes[at];
        ead_place *p = &k->path[node.depth + 1];
        *p = p[-1];
        if ((node.depth == 0 && refused[node.byte]) || !ead_match_byte(m, p, node.byte)) {
            refused[node.byte] |= node.depth == 0;
            at = node.after;
            continue;
        }
        at++;
        for (uint32_t i = node.first; i < nodes[at].first; i++)
            ead_mask_add(mask, k->trie->ids[i]);
    }
    return steps;
}

/* Returns about how many steps it took. */
static size_t add_slices(const ead_masker *k, ead_matcher *m, size_t begin, size_t end, uint32_t *mask) {
    bool refused[256] = {false};
    size_t steps = 0;
    for (const ead_slice *slice = k->trie->slices + begin; slice < k->trie->slices + end; slice++) {
        const ead_verdict v = slice->n_ids ? judge(k->trie, m, k->path, slice) : EAD_NO_TOKENS;
        if (v.exact)
            add_slice(k->trie, slice, v.characters, mask);
        steps += !v.exact ? walk(k, m, slice, mask, refused) : v.characters ? 100 : 0;
    }
    return steps;
}

/* All but the long tokens. Returns whether that took long. */
static bool compute(const ead_masker *k, ead_matcher *m, const ead_place *p) {
    const ead_token_trie *trie = k->trie;
    memset(k->shorter, 0, trie->words * sizeof *k->shorter);
    if (ead_match_is_complete(m, p))
        add_common(k->shorter, trie->ends, trie->ends, trie->words);
    if (ead_match_is_free(m, p))
        add_common(k->shorter, trie->silent, trie->silent, trie->words);
    const ead_verdict plain = judge(trie, m, p, &trie->plain);
    if (plain.exact)
        add_slice(trie, &trie->plain, plain.characters, k->shorter);
    const size_t steps = add_slices(k, m, plain.exact ? EAD_PLAIN_SLICES : 0, EAD_LONG_LINES, k->shorter);
    return steps * (ead_place_used(p) ? m->frames.cells[p->tracks[0].value.top].size : 1) >= WORTH_KEEPING;
}

/* ---- Kept masks ---- */

static bool is_for(const ead_kept_mask *kept, const ead_matcher *m, const ead_place *p, uint64_t hash) {
    return kept->cells && kept->hash == hash && memcmp(&kept->place, p, sizeof *p) == 0 &&
           ead_str_equal(
               (ead_str){(const char *)kept->cells, ead_place_used(p) * sizeof *m->frames.cells},
               (ead_str){(const char *)m->frames.cells, ead_place_used(p) * sizeof *m->frames.cells});
}

void ead_kept_masks_init(ead_kept_masks *kept) {
    pthread_rwlock_init(&kept->lock, NULL);
}

void ead_kept_masks_free(ead_kept_masks *kept) {
    for (size_t i = 0; i < EAD_KEPT_MASKS; i++)
        free(kept->masks[i].cells);
    pthread_rwlock_destroy(&kept->lock);
}

/* The caller holds the lock. Returns NULL if the place has no kept mask. */
static ead_kept_mask *find_kept(ead_kept_masks *all, const ead_matcher *m, const ead_place *p,
                                uint64_t hash) {
    for (ead_kept_mask *kept = all->masks; kept < all->masks + EAD_KEPT_MASKS; kept++)
        if (is_for(kept, m, p, hash))
            return kept;
    return NULL;
}

/* Adds the place's kept mask to k->mask. False if it has none. */
static bool add_kept(const ead_masker *k, const ead_matcher *m, const ead_place *p, uint64_t hash) {
    pthread_rwlock_rdlock(&k->kept->lock);
    ead_kept_mask *kept = find_kept(k->kept, m, p, hash);
    if (kept) {
        const uint32_t *shorter = (const uint32_t *)(kept->cells + ead_place_used(p));
        add_common(k->mask, shorter, shorter, k->trie->words);
        kept->last_use = ++k->kept->uses;
    }
    pthread_rwlock_unlock(&k->kept->lock);
    return kept != NULL;
}

static ead_kept_mask *least_recent(ead_kept_masks *all) {
    ead_kept_mask *oldest = all->masks;
    for (ead_kept_mask *kept = all->masks; kept < all->masks + EAD_KEPT_MASKS; kept++)
        oldest = kept->last_use < oldest->last_use ? kept : oldest;
    return oldest;
}

/* Without the memory for it, the mask is only made again. Another thread may have kept it meanwhile. */
static void keep(const ead_masker *k, const ead_matcher *m, const ead_place *p, uint64_t hash) {
    const size_t key_size = ead_place_used(p) * sizeof *m->frames.cells;
    const size_t mask_size = k->trie->words * sizeof *k->shorter;
    ead_cell *cells = malloc(key_size + mask_size);
    if (!cells)
        return;
    if (key_size)
        memcpy(cells, m->frames.cells, key_size);
    memcpy(cells + ead_place_used(p), k->shorter, mask_size);

    ead_cell *unused = cells;
    pthread_rwlock_wrlock(&k->kept->lock);
    if (!find_kept(k->kept, m, p, hash)) {
        ead_kept_mask *kept = least_recent(k->kept);
        unused = kept->cells;
        kept->place = *p;
        kept->hash = hash;
        kept->last_use = ++k->kept->uses;
        kept->cells = cells;
    }
    pthread_rwlock_unlock(&k->kept->lock);
    free(unused);
}

static void add_shorter_tokens(const ead_masker *k, ead_matcher *m, const ead_place *p) {
    ead_value_blur(&m->frames, &p->tracks[0].value);
    const uint64_t hash =
        ead_place_used(p) ? XXH3_64bits(m->frames.cells, ead_place_used(p) * sizeof *m->frames.cells) : 0;
    if (add_kept(k, m, p, hash))
        return;
    if (compute(k, m, p) && !m->frames.failed)
        keep(k, m, p, hash);
    add_common(k->mask, k->shorter, k->shorter, k->trie->words);
}

const uint32_t *ead_masker_run(ead_masker *k, ead_matcher *m, const ead_place *p) {
    const size_t words = k->trie->words;
    if (!k->mask)
        k->mask = malloc(2 * words * sizeof *k->mask);
    if (!k->path)
        k->path = malloc((k->trie->longest + 1) * sizeof *k->path);
    if (!k->mask || !k->path)
        return NULL;
    k->shorter = k->mask + words;
    k->path[0] = *p;
    memset(k->mask, 0, words * sizeof *k->mask);
    add_slices(k, m, EAD_LONG_LINES, EAD_SLICES, k->mask);
    add_shorter_tokens(k, m, p);
    return m->frames.failed ? NULL : k->mask;
}

void ead_masker_free(ead_masker *k) {
    free(k->mask);
    free(k->path);
}
