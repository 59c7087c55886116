/* An engine's compiled constraints. Requests with the same one and the same salt share it, and the masks that
 * it remembers.
 *
 * Whoever submits a request compiles, so that a slow schema stalls no reply. From then on, the engine's
 * thread and its pool use the grammar, through a cursor for each sequence. */
#ifndef EAD_ENGINE_GRAMMARS_H
#define EAD_ENGINE_GRAMMARS_H

#include <pthread.h>
#include <stdatomic.h>

#include "cache/salt.h"
#include "grammar/grammar.h"
#include "model/model.h"

typedef struct ead_shared_grammar ead_shared_grammar;

struct ead_shared_grammar {
    ead_grammar *grammar;
    atomic_size_t users;
    ead_buffer key;
    ead_shared_grammar *older;
};

typedef struct {
    const ead_model *model;
    pthread_mutex_t mutex;
    ead_token_trie *tries[EAD_GRAMMAR]; /* for each version; made for its first constraint that binds */
    ead_shared_grammar *latest;
} ead_grammars;

void ead_grammars_init(ead_grammars *grammars, const ead_model *model);
void ead_grammars_free(ead_grammars *grammars);

/* Any thread may call these two. The constraint is resolved. */
ead_status ead_grammars_acquire(ead_grammars *grammars, const ead_constraint *constraint,
                                const ead_salt *salt, ead_shared_grammar **out, ead_error *err);

static inline void ead_grammar_release(ead_shared_grammar *shared) {
    if (shared)
        shared->users--;
}

#endif
