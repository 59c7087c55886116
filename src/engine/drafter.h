/* Drafters guess the next tokens. The head draws every position as it would have anyway and keeps the
 * draws through the first wrong guess, so a drafter can change the speed and nothing else. What a drafter
 * learns from a request serves only requests with the same salt. */
#ifndef EAD_ENGINE_DRAFTER_H
#define EAD_ENGINE_DRAFTER_H

#include "engine/pace.h"
#include "engine/reply.h"

typedef struct ead_drafter ead_drafter;

struct ead_drafter {
    /* Each sequence comes with n_draft set to the most that it can take. Writes a draft after its tokens,
     * and lowers n_draft to that draft's length. */
    void (*propose)(ead_drafter *self, ead_sequence *const *sequences, size_t count, ead_pace *pace);

    /* The sequence has finished, or lost its pages for now. */
    void (*release)(ead_drafter *self, ead_sequence *sequence);

    /* The last sequence of a request that shares no pages has finished. May be NULL. */
    void (*forget)(ead_drafter *self, const ead_reply *reply);

    /* No sequence is running, and one is about to start. May be NULL. */
    void (*resume)(ead_drafter *self);
    void (*destroy)(ead_drafter *self);
};

ead_status ead_lookup_drafter_create(ead_drafter **out, ead_error *err);

/* True if the two models give the same ids to all but a few tokens, as those of one family do. */
bool ead_model_can_draft_for(const ead_model *draft, const ead_model *target);

/* Takes the executor, also on failure. It runs `model` with this context. */
ead_status ead_model_drafter_create(const ead_model *model, ead_executor *executor, size_t context,
                                    size_t parallel, ead_drafter **out, ead_error *err);

/* How the last guess fared against the tokens drawn since. */
typedef struct {
    size_t hits;
    bool missed; /* the token after the hits was drawn, and differed */
} ead_verdict;

/* Judges the guess once, and forgets it. */
static inline ead_verdict ead_judge_guess(ead_sequence *s) {
    const size_t known = ead_min(s->draft.n_guess, s->n_tokens - s->draft.guessed_at);
    const size_t hits = ead_common_prefix(s->draft.guess, s->tokens + s->draft.guessed_at, known);
    s->draft.n_guess = 0;
    return (ead_verdict){hits, hits < known};
}

#endif
