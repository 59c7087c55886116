/* A step's time is fitted as a line in its rows, forgetting old steps as the context grows. */
#include "draft/pace.h"

#include <math.h>

#define MEMORY 0.98 /* the weight that a step keeps after each later one */
#define PRIOR_WEIGHT 8.0

static double predict(const ead_pace *pace, double rows) {
    return pace->seconds + pace->per_row * (rows - pace->rows);
}

void ead_pace_observe(ead_pace *pace, size_t rows, double seconds) {
    const double x = (double)rows, off = x - pace->rows;
    if (pace->weight > 4) /* a stall says nothing of the cost */
        seconds = fmin(seconds, 2 * predict(pace, x));
    pace->weight = pace->weight * MEMORY + 1;
    pace->rows += off / pace->weight;
    pace->seconds += (seconds - pace->seconds) / pace->weight;
    pace->variance = pace->variance * MEMORY + off * (x - pace->rows);
    pace->covariance = pace->covariance * MEMORY + off * (seconds - pace->seconds);

    const double usual = pace->seconds * EAD_USUAL_ROW_SHARE / (1 + EAD_USUAL_ROW_SHARE * (pace->rows - 1));
    const double fitted = (pace->covariance + PRIOR_WEIGHT * usual) / (pace->variance + PRIOR_WEIGHT);
    pace->per_row = fmin(fmax(fitted, usual / 4), 0.95 * pace->seconds / pace->rows);
}

void ead_pace_begin(ead_pace *pace, size_t rows) {
    pace->tokens = (double)rows;
    pace->duration = predict(pace, (double)rows);
}

bool ead_pace_admits(ead_pace *pace, double chance, double seconds) {
    const double cost = pace->per_row + seconds;
    if (pace->weight == 0 || chance * pace->duration <= cost * pace->tokens)
        return false;
    pace->tokens += chance;
    pace->duration += cost;
    return true;
}
