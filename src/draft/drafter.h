/* Drafters guess the next tokens. The head draws every position as it would have anyway and keeps the
 * draws through the first wrong guess, so a drafter can change the speed and nothing else. What a drafter
 * learns from a request serves only requests with the same salt. */
#ifndef EAD_DRAFT_DRAFTER_H
#define EAD_DRAFT_DRAFTER_H

#include "cache/cache.h"
#include "draft/pace.h"

struct ead_sequence;

/* Gives the mask, or NULL, for the token after `drafted` tokens of the draft, which grows by one token
 * between calls. False if the draft cannot go on. A pool's tasks may call it for different sequences at once.
 */
typedef bool ead_look_ahead_fn(struct ead_sequence *sequence, size_t drafted, const uint32_t **mask);

/* A drafter's last guess, whether or not that was run. */
typedef struct {
    int32_t tokens[EAD_MAX_DRAFT];
    size_t count, position; /* that of the first */
} ead_guess;

/* An earlier occurrence of a sequence's last `length` tokens, and the tokens that followed it there. */
typedef struct {
    size_t length;
    const int32_t *next, *end;
} ead_occurrence;

/* A sequence as a drafter sees it. Those of one request lie in one array, in the order of their indexes. */
typedef struct {
    const ead_request *request;
    size_t vocab;           /* of the model that checks the draft */
    uint32_t index;         /* the choice's number */
    int32_t *tokens;        /* the prompt, the reply so far, and then this step's draft */
    size_t n_tokens;        /* without that draft */
    size_t length;          /* of that draft */
    ead_page_table *target; /* the sequence's own table */
    const struct ead_adapter *adapter;
    struct ead_sequence *sequence;
    ead_look_ahead_fn *look_ahead;

    /* The drafter's own. */
    ead_guess guess, own_guess;
    size_t own_length;    /* that is to be drafted in this step */
    size_t match;         /* lookup: the length of the match behind the guess */
    ead_occurrence found; /* lookup: the result of `search` */
    bool is_searched;     /* lookup: no guess has used that result yet */
    ead_page_table table; /* a draft model's cache; for any drafter, it names the request's partition */
    size_t trial_steps;   /* a draft model: steps in which it still drafts, whether or not that pays */
} ead_sequence_draft;

/* The head's row for the token that follows `drafted` tokens of the draft. It wants only the token. */
static inline ead_head_row ead_draft_row(const ead_sequence_draft *d, size_t drafted) {
    return (ead_head_row){
        .want = EAD_WANT_TOKEN,
        .rule = &d->request->settings.rule,
        .choice = d->index,
        .ids = d->tokens,
        .n_ids = d->n_tokens + drafted,
        .n_prompt = d->request->n_prompt,
    };
}

typedef struct ead_drafter ead_drafter;

struct ead_drafter {
    /* Each draft comes with the most length that it can take. Writes its tokens, and lowers its length. */
    void (*propose)(ead_drafter *self, ead_sequence_draft *const *drafts, size_t count, ead_pace *pace);

    /* Does ahead of `propose` the part of one draft's work that grows with the context. A pool's tasks call
     * it for that call's drafts at once, so it writes nothing but the draft's own fields. May be NULL. */
    void (*search)(const ead_drafter *self, ead_sequence_draft *draft);

    /* The sequence has finished, or else lost its pages for now. */
    void (*release)(ead_drafter *self, ead_sequence_draft *draft, bool finished);

    /* This was the last sequence of a request that shares no pages. May be NULL. */
    void (*forget)(ead_drafter *self, const ead_sequence_draft *draft);

    /* No sequence is running, and one is about to start. May be NULL. */
    void (*resume)(ead_drafter *self);
    void (*destroy)(ead_drafter *self);
};

ead_status ead_lookup_drafter_create(ead_drafter **out, ead_error *err);

/* Lookup's two halves, for a drafter that weighs it against another source. The first makes a guess of up to
 * the draft's length, and returns the chance of its first token. The second drafts as much of it as pays. */
double ead_lookup_guess(ead_drafter *lookup, ead_sequence_draft *draft);
void ead_lookup_admit(ead_drafter *lookup, ead_sequence_draft *draft, ead_pace *pace);

typedef enum { EAD_FROM_MTP, EAD_FROM_COPY } ead_own_source;

/* Borrows the cache, whose executor has that source. With `room`, a copy is kept only while it pays, and is
 * made only when so many bytes are available. */
ead_status ead_own_drafter_create(ead_cache *cache, ead_own_source source, size_t room, size_t parallel,
                                  bool with_lookup, ead_drafter **out, ead_error *err);

/* True if the two models give the same ids to all but a few tokens, as those of one family do. */
bool ead_model_can_draft_for(const ead_model *draft, const ead_model *target);

/* Takes the executor, also on failure. It runs `model` with this context. */
ead_status ead_model_drafter_create(const ead_model *model, ead_executor *executor, size_t context,
                                    size_t parallel, ead_drafter **out, ead_error *err);

/* How the last guess fared against the tokens drawn since. */
typedef struct {
    size_t hits;
    bool missed; /* the token after the hits was drawn, and differed */
} ead_guess_verdict;

/* Judges the guess once, and forgets it. */
static inline ead_guess_verdict ead_judge_guess(const ead_sequence_draft *d, ead_guess *guess) {
    const size_t known = ead_min(guess->count, d->n_tokens - guess->position);
    const size_t hits = ead_common_prefix(guess->tokens, d->tokens + guess->position, known);
    guess->count = 0;
    return (ead_guess_verdict){hits, hits < known};
}

#endif
