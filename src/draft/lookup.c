/* Drafts by lookup: finds the longest earlier occurrence of the sequence's last tokens, in itself, in its
 * siblings or in recent replies, and guesses what followed it there.
 *
 * A guess costs almost nothing, so one is made at every step and judged even if it was not run. That gives,
 * for each length of match, the chance that the next token continues it. */
#include <stdlib.h>
#include <wchar.h>

#include "draft/drafter.h"

enum { LONGEST = 32, NEAR_SIBLINGS = 32, RECENT = 1 << 15, LEAD_IN = 8, BOUNDARY = -1 };
#define LEARNING_RATE 0.03

_Static_assert(sizeof(wchar_t) == sizeof(int32_t), "wmemchr searches the tokens");

/* Lengths up to `longest` share a chance, which starts at `prior`. */
static const struct {
    size_t longest;
    double prior;
} bands[] = {{1, 0.1},  {2, 0.2},  {3, 0.3},   {4, 0.4},        {6, 0.5},
             {9, 0.65}, {15, 0.8}, {31, 0.88}, {SIZE_MAX, 0.94}};

/* What the requests of one salt have left behind. */
typedef struct {
    double chances[2][EAD_COUNT(bands)]; /* for greedy requests and for the others */
    size_t n_recent;
    int32_t recent[RECENT]; /* finished replies, with a BOUNDARY after each */
} history;

typedef struct {
    ead_drafter base;
    ead_salt_slots slots;
    history histories[EAD_SALT_SLOTS];
} lookup;

static history *history_of(lookup *self, const ead_sequence_draft *d) {
    const ead_salt_slot slot = ead_salt_slot_of(&self->slots, &d->table.partition.salt);
    history *past = &self->histories[slot.index];
    if (slot.is_new) {
        past->n_recent = 0;
        for (size_t band = 0; band < EAD_COUNT(bands); band++) {
            past->chances[0][band] = bands[band].prior;
            past->chances[1][band] = bands[band].prior;
        }
    }
    return past;
}

static double *chance_of(history *past, const ead_sequence_draft *d, size_t length) {
    size_t band = 0;
    while (length > bands[band].longest)
        band++;
    return &past->chances[d->request->settings.rule.temperature >= EAD_GREEDY_BELOW][band];
}

/* Tries each place from `from` in `text` that has a token after it. A later one wins a tie. */
static void search_text(ead_occurrence *best, const ead_sequence_draft *d, const int32_t *text, size_t from,
                        size_t size) {
    const int32_t *last = d->tokens + d->n_tokens - 1;
    for (size_t at = from; at + 1 < size; at++) {
        const wchar_t *found = wmemchr((const wchar_t *)text + at, (wchar_t)*last, size - 1 - at);
        if (!found)
            return;
        at = (size_t)(found - (const wchar_t *)text);
        const size_t most = ead_min(LONGEST, ead_min(at + 1, d->n_tokens));
        size_t length = 1;
        while (length < most && text[at - length] == *(last - length))
            length++;
        if (length >= best->length && text[at + 1] != BOUNDARY)
            *best = (ead_occurrence){length, text + at + 1, text + size};
    }
}

/* Searching every sibling would make a request's time grow with the square of its choices. */
static void search(const ead_drafter *base, ead_sequence_draft *d) {
    const lookup *self = (const lookup *)base;
    const ead_request *r = d->request;
    const size_t slot = ead_salt_slot_find(&self->slots, &d->table.partition.salt);
    ead_occurrence best = {0};
    if (r->cache_prompt && slot < EAD_SALT_SLOTS)
        search_text(&best, d, self->histories[slot].recent, 0, self->histories[slot].n_recent);
    const size_t own = d->index - r->first_index, end = ead_min(r->n, own + NEAR_SIBLINGS + 1);
    for (size_t i = own - ead_min(own, NEAR_SIBLINGS); i < end; i++) {
        const ead_sequence_draft *other = d - own + i;
        if (other != d)
            search_text(&best, d, other->tokens, r->n_prompt, other->n_tokens);
    }
    search_text(&best, d, d->tokens, 0, d->n_tokens);
    d->found = best;
    d->is_searched = true;
}

static void learn(history *past, ead_sequence_draft *d) {
    const ead_guess_verdict verdict = ead_judge_guess(d, &d->guess);
    for (size_t i = 0; i < verdict.hits + verdict.missed; i++) {
        double *chance = chance_of(past, d, d->match + i);
        *chance += LEARNING_RATE * ((i < verdict.hits) - *chance);
    }
}

static void guess(ead_sequence_draft *d) {
    const ead_occurrence found = d->found;
    d->is_searched = false;
    d->guess.position = d->n_tokens;
    d->match = found.length;
    const size_t known = found.length ? (size_t)(found.end - found.next) : 0;
    const bool cycles = found.end == d->tokens + d->n_tokens; /* it runs on into the guess itself */
    for (size_t i = 0; i < d->length && (i < known ? found.next[i] != BOUNDARY : cycles); i++)
        d->guess.tokens[d->guess.count++] = i < known ? found.next[i] : d->guess.tokens[i - known];
}

double ead_lookup_guess(ead_drafter *base, ead_sequence_draft *d) {
    history *past = history_of((lookup *)base, d);
    learn(past, d);
    if (!d->is_searched)
        search(base, d);
    guess(d);
    return d->guess.count ? *chance_of(past, d, d->match) : 0;
}

void ead_lookup_admit(ead_drafter *base, ead_sequence_draft *d, ead_pace *pace) {
    history *past = history_of((lookup *)base, d);
    double chance = 1;
    for (d->length = 0; d->length < d->guess.count; d->length++) {
        chance *= *chance_of(past, d, d->match + d->length);
        if (!ead_pace_admits(pace, chance, 0))
            break;
        d->tokens[d->n_tokens + d->length] = d->guess.tokens[d->length];
    }
}

static void propose(ead_drafter *base, ead_sequence_draft *const *drafts, size_t count, ead_pace *pace) {
    for (size_t i = 0; i < count; i++) {
        ead_lookup_guess(base, drafts[i]);
        ead_lookup_admit(base, drafts[i], pace);
    }
}

static void release(ead_drafter *base, ead_sequence_draft *d, bool finished) {
    history *past = history_of((lookup *)base, d);
    learn(past, d);
    if (!finished || !d->request->cache_prompt)
        return;
    const size_t count =
        ead_min(ead_min(d->n_tokens - d->request->n_prompt + LEAD_IN, d->n_tokens), RECENT / 2 - 1);
    if (past->n_recent + count + 1 > RECENT) {
        memmove(past->recent, past->recent + past->n_recent - RECENT / 2, RECENT / 2 * sizeof *past->recent);
        past->n_recent = RECENT / 2;
    }
    memcpy(past->recent + past->n_recent, d->tokens + d->n_tokens - count, count * sizeof *past->recent);
    past->n_recent += count;
    past->recent[past->n_recent++] = BOUNDARY;
}

static void destroy(ead_drafter *base) {
    free(base);
}

ead_status ead_lookup_drafter_create(ead_drafter **out, ead_error *err) {
    lookup *self = calloc(1, sizeof *self);
    if (!self)
        return ead_fail_nomem(err);
    self->base = (ead_drafter){.propose = propose, .search = search, .release = release, .destroy = destroy};
    *out = &self->base;
    return EAD_OK;
}
