/* Decides whether one more draft token is worth its row. Timing enters the engine only here, where it can
 * change how much is drafted and so nothing but the speed. */
#ifndef EAD_DRAFT_PACE_H
#define EAD_DRAFT_PACE_H

#include "base/base.h"

/* The share of a one-row step that each further row adds, until it is measured. */
#define EAD_USUAL_ROW_SHARE 0.2
#define EAD_FLOAT_ROW_SHARE 0.07 /* where the weights are floats, and a step waits longer for memory */

/* In a mixture, more rows also read more experts. A zeroed one is a dense model. */
typedef struct {
    double chosen; /* the share of the routed experts that a row chooses */
    double share;  /* their part of the weights that one row reads */
} ead_pace_mixture;

/* A zeroed one has measured nothing. A step's load is the rows that would cost a dense model as much. */
typedef struct {
    ead_pace_mixture mixture;
    bool reads_floats;
    double weight, load, seconds, variance, covariance; /* of recent decoding steps */
    double per_load;                                    /* the fitted cost of one more unit */
    size_t rows;                                        /* of the step being planned */
    double tokens, duration;                            /* expected of it */
} ead_pace;

void ead_pace_observe(ead_pace *pace, size_t rows, double seconds);

/* Starts planning a step that has these rows without drafts. */
void ead_pace_begin(ead_pace *pace, size_t rows);

/* True, and counted, if a row that yields a token with this chance raises the step's tokens a second.
 * `seconds` is what drafting it costs beside the row. */
bool ead_pace_admits(ead_pace *pace, double chance, double seconds);

/* What a drafter's own work costs. Drafts that do not seem to pay are tried again now and then, out of
 * savings. */
typedef struct {
    double seconds; /* to draft one token for one sequence */
    double savings; /* seconds that a trial may take */
} ead_draft_cost;

void ead_draft_cost_observe(ead_draft_cost *cost, double seconds);

/* Once in each step, after ead_pace_begin. */
void ead_draft_cost_save_up(ead_draft_cost *cost, const ead_pace *pace);

/* True if the savings cover this price. They are then spent. */
bool ead_draft_cost_affords(ead_draft_cost *cost, double price);

#endif
