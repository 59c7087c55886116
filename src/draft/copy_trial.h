/* Decides when a 4-bit copy that nobody asked for is made, and when it is given up.
 *
 *     waiting --enough steps would have gained, and memory is ample--> copying --> drafting
 *        ^--------- new weights; or drafts hardly ever paid, and then the wait is much longer --'
 */
#ifndef EAD_DRAFT_COPY_TRIAL_H
#define EAD_DRAFT_COPY_TRIAL_H

#include "draft/pace.h"
#include "executor/executor.h"

/* What the copy's drafts are taken to be worth until they are measured. */
#define EAD_PRIOR_COPY_CHANCE 0.85

/* A zeroed one, with `room`, is waiting. */
typedef struct {
    size_t room;         /* the bytes that must be available when the copy is started */
    size_t wishes;       /* steps that would have gained by it */
    size_t failures;     /* copies that were given up */
    size_t offers, uses; /* since the last verdict: drafts that it could have made, and those that paid */
} ead_copy_trial;

/* Once in each step that has `count` drafts to make, after ead_pace_begin. True if the copy can draft. */
bool ead_copy_trial_step(ead_copy_trial *trial, ead_executor *executor, size_t count, const ead_pace *pace);

static inline void ead_copy_trial_note(ead_copy_trial *trial, bool paid) {
    trial->offers++;
    trial->uses += paid;
}

#endif
