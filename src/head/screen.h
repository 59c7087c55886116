/* The screen narrows each row's mask to the tokens that could matter, so that the stream reads few weights.
 *
 * A token's key is its logit after the rule, with its noise unless a filter comes first. No step from a logit
 * to its key reverses an order, so a bound on the one gives a bound on the other. The exact keys of a few
 * promising tokens set a floor, and a token whose bound is below that can be neither drawn nor kept. */
#ifndef EAD_HEAD_SCREEN_H
#define EAD_HEAD_SCREEN_H

#include <stdatomic.h>

#include "eadem/head.h"
#include "head/sketch.h"

enum { EAD_SCREEN_ROWS = 32, EAD_SCREEN_TOP_K = 64 };

typedef struct {
    ead_probe probe;
    bool has_probe;          /* its hidden state is one that the sketch can bound */
    float *spare;            /* scratch for making the probe */
    float *estimates, *keys; /* for each token; the keys are of bounds */
    float *tile_best;        /* a guess at each tile's largest exact key */
    float floor;
    uint32_t *survivors;
} ead_screen_row;

typedef struct {
    ead_screen mode; /* off where the head does not suit it */
    enum { EAD_UNBUILT, EAD_BUILT, EAD_UNUSABLE } state;
    size_t wait, patience; /* groups to let pass, and how many that was the last time */

    void *region;
    size_t region_size;
    ead_sketch sketch;
    ead_screen_row rows[EAD_SCREEN_ROWS];
    void *input;

    atomic_size_t refined; /* in this group */
    atomic_size_t panels;  /* that its rows need, while they are counted */
    uint64_t rows_screened,
        bytes_read; /* since the start; the bytes of the sketch and the weights for those rows */
} ead_screen_state;

/* Without the memory for a sketch, the head does without. */
void ead_screen_init(ead_head *head, ead_screen mode);
void ead_screen_free(ead_head *head);

/* The weights have changed. */
void ead_screen_forget(ead_head *head);

/* Where that pays, replaces the masks of the group's rows. Their inputs are prepared. */
void ead_screen_group(ead_head *head);

#endif
