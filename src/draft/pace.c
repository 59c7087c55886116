/* A step's time is fitted as a line in its load, forgetting old steps as the context grows. */
#include "draft/pace.h"

#include <math.h>

#include "kernels/math.h"

#define MEMORY 0.98 /* the weight that a step keeps after each later one */
#define PRIOR_WEIGHT 8.0

static double row_share(const ead_pace *pace) {
    return pace->reads_floats ? EAD_FLOAT_ROW_SHARE : EAD_USUAL_ROW_SHARE;
}

/* Rows that choose independently read 1 - (1 - chosen)^rows of the experts. A row whose experts nobody else
 * reads pays for reading them, in place of the usual share. */
static double load_of(const ead_pace *pace, size_t rows) {
    const ead_pace_mixture m = pace->mixture;
    if (m.share == 0)
        return (double)rows;
    const double unread = m.chosen < 1 ? ead_exp((float)rows * ead_log((float)(1 - m.chosen))) : 0;
    const double further_reads = (1 - unread) / m.chosen - 1;
    return (double)rows + further_reads * m.share * (1 / row_share(pace) - 1);
}

static double predict(const ead_pace *pace, double load) {
    return pace->seconds + pace->per_load * (load - pace->load);
}

void ead_pace_observe(ead_pace *pace, size_t rows, double seconds) {
    const double x = load_of(pace, rows), off = x - pace->load;
    if (pace->weight > 4) /* a stall says nothing of the cost */
        seconds = fmin(seconds, 2 * predict(pace, x));
    pace->weight = pace->weight * MEMORY + 1;
    pace->load += off / pace->weight;
    pace->seconds += (seconds - pace->seconds) / pace->weight;
    pace->variance = pace->variance * MEMORY + off * (x - pace->load);
    pace->covariance = pace->covariance * MEMORY + off * (seconds - pace->seconds);

    const double usual = pace->seconds * row_share(pace) / (1 + row_share(pace) * (pace->load - 1));
    const double fitted = (pace->covariance + PRIOR_WEIGHT * usual) / (pace->variance + PRIOR_WEIGHT);
    pace->per_load = fmin(fmax(fitted, usual / 4), 0.95 * pace->seconds / pace->load);
}

void ead_pace_begin(ead_pace *pace, size_t rows) {
    pace->tokens = (double)rows;
    pace->rows = rows;
    pace->duration = predict(pace, load_of(pace, rows));
}

bool ead_pace_admits(ead_pace *pace, double chance, double seconds) {
    const double cost =
        pace->per_load * (load_of(pace, pace->rows + 1) - load_of(pace, pace->rows)) + seconds;
    if (pace->weight == 0 || chance * pace->duration <= cost * pace->tokens)
        return false;
    pace->rows++;
    pace->tokens += chance;
    pace->duration += cost;
    return true;
}

/* ---- A drafter's own cost ---- */

#define TRIAL_SHARE 0.02 /* of the time spent decoding */
#define LEARNING_RATE 0.05

/* A stall says nothing of the cost, and too high a figure stops the drafts that would correct it. */
void ead_draft_cost_observe(ead_draft_cost *cost, double seconds) {
    if (cost->seconds == 0 || seconds < cost->seconds / 2)
        cost->seconds = seconds;
    else
        cost->seconds += LEARNING_RATE * (fmin(seconds, 2 * cost->seconds) - cost->seconds);
}

void ead_draft_cost_save_up(ead_draft_cost *cost, const ead_pace *pace) {
    cost->savings += TRIAL_SHARE * pace->duration;
}

bool ead_draft_cost_affords(ead_draft_cost *cost, double price) {
    if (cost->savings < price)
        return false;
    cost->savings = 0;
    return true;
}
