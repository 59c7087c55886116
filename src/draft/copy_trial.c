#include "draft/copy_trial.h"

#include "base/system.h"

/* A copy takes about as long to make as this many steps. It is started once as many would have gained by it,
 * and spread over as many again. */
enum { COPYING_STEPS = 12 };
enum { VERDICT_OFFERS = 256, LEAST_USES = 16, MOST_FAILURES = 3, FAILURE_BITS = 6 };

#define PRIOR_COST 0.35 /* of a step */

static bool is_given_up(ead_copy_trial *trial) {
    if (trial->offers < VERDICT_OFFERS)
        return false;
    const bool failed = trial->uses < LEAST_USES;
    trial->offers = 0;
    trial->uses = 0;
    trial->failures = ead_min(trial->failures + failed, MOST_FAILURES);
    return failed;
}

bool ead_copy_trial_step(ead_copy_trial *trial, ead_executor *executor, size_t count, const ead_pace *pace) {
    if (executor->copy_weights(executor, 0)) {
        trial->wishes = 0;
        if (!is_given_up(trial))
            return true;
        executor->drop_copy(executor);
        return false;
    }
    ead_pace tried = *pace;
    const double cost = PRIOR_COST * pace->duration / (double)count;
    if (count > EAD_FEW_ROWS || !ead_pace_admits(&tried, EAD_PRIOR_COPY_CHANCE, cost))
        return false;
    const size_t patience = (size_t)COPYING_STEPS << (FAILURE_BITS * trial->failures);
    trial->wishes++;
    if (trial->wishes == patience && ead_available_memory() < trial->room)
        trial->wishes = 0;
    return trial->wishes >= patience && executor->copy_weights(executor, 1.0 / COPYING_STEPS);
}
