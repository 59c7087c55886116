#include "engine/grammars.h"

#include "engine/settings.h"
#include "engine/settings_json.h"

enum { MOST_IDLE = 16 };

void ead_grammars_init(ead_grammars *g, const ead_model *model) {
    *g = (ead_grammars){.model = model};
    pthread_mutex_init(&g->mutex, NULL);
}

static void destroy(ead_shared_grammar *shared) {
    ead_grammar_free(shared->grammar);
    ead_buffer_free(&shared->key);
    free(shared);
}

static void keep_idle(ead_grammars *g, size_t most) {
    size_t idle = 0;
    for (ead_shared_grammar **link = &g->latest, *shared; (shared = *link);) {
        if (shared->users == 0 && ++idle > most) {
            *link = shared->older;
            destroy(shared);
        } else {
            link = &shared->older;
        }
    }
}

void ead_grammars_free(ead_grammars *g) {
    keep_idle(g, 0);
    assert(!g->latest);
    for (size_t i = 0; i < EAD_COUNT(g->tries); i++)
        ead_token_trie_free(g->tries[i]);
    pthread_mutex_destroy(&g->mutex);
}

static void use(ead_grammars *g, ead_shared_grammar *shared) {
    shared->users++;
    shared->older = g->latest;
    g->latest = shared;
}

static void look_up(ead_grammars *g, ead_str key, ead_shared_grammar **out) {
    for (ead_shared_grammar **link = &g->latest; (*out = *link); link = &(*out)->older) {
        if (ead_str_equal(ead_buffer_view(&(*out)->key), key)) {
            *link = (*out)->older;
            use(g, *out);
            return;
        }
    }
}

/* A grammar that only reads replies needs none. */
static ead_status find_trie(ead_grammars *g, const ead_constraint *c, ead_token_trie **out, ead_error *err) {
    ead_token_trie **trie = &g->tries[c->grammar - 1];
    if (!*trie && ead_constraint_binds(c))
        EAD_TRY(ead_token_trie_create(g->model->tokenizer, g->model->info.vocab, (uint32_t)c->grammar, trie,
                                      err));
    *out = *trie;
    return EAD_OK;
}

/* Two threads that miss at once both compile, which costs less than making every other thread wait. */
static ead_status acquire(ead_grammars *g, const ead_constraint *constraint, ead_shared_grammar *fresh,
                          ead_shared_grammar **out, ead_error *err) {
    ead_buffer_printf(&fresh->key, "%d", (int)constraint->grammar);
    ead_constraint_write(&fresh->key, constraint);
    if (fresh->key.failed)
        return ead_fail_nomem(err);
    pthread_mutex_lock(&g->mutex);
    look_up(g, ead_buffer_view(&fresh->key), out);
    ead_token_trie *trie = NULL;
    const ead_status status = *out ? EAD_OK : find_trie(g, constraint, &trie, err);
    pthread_mutex_unlock(&g->mutex);
    if (status != EAD_OK || *out)
        return status;

    EAD_TRY(ead_grammar_compile(constraint, trie, &fresh->grammar, err));
    pthread_mutex_lock(&g->mutex);
    use(g, *out = fresh);
    keep_idle(g, MOST_IDLE);
    pthread_mutex_unlock(&g->mutex);
    return EAD_OK;
}

ead_status ead_grammars_acquire(ead_grammars *g, const ead_constraint *constraint, const ead_salt *salt,
                                ead_shared_grammar **out, ead_error *err) {
    *out = NULL;
    ead_shared_grammar *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return ead_fail_nomem(err);
    ead_buffer_add(&fresh->key, salt, sizeof *salt);
    const ead_status status = acquire(g, constraint, fresh, out, err);
    if (*out != fresh)
        destroy(fresh);
    return status;
}
