/* Checks that a device gives the scalar kernels' bits. The first difference ends the program. */
#ifndef EAD_TESTS_DEVICE_CHECKS_H
#define EAD_TESTS_DEVICE_CHECKS_H

#include "executor/device/each_device.h"
#include "executor/device/executor.h"
#include "executor/device/generated.h"
#include "support/require.h"

typedef struct {
    ead_device *device;
    ead_driver driver;
    ead_backend scalar;
    const char *which;
    size_t rounds;
    char subject[160]; /* what is being compared, for the message */
    uint64_t compared, not_finite;
} checker;

#define SUBJECT(c, ...) snprintf((c)->subject, sizeof(c)->subject, __VA_ARGS__)

#define LISTED(NAME, ...) EAD_##NAME,
static const ead_type all_types[] = {EAD_QUANTISED_TYPES(LISTED) EAD_FLOAT_TYPES(LISTED)};

enum { USUAL_ROUNDS = 4 * EAD_COUNT(all_types) };

/* Any NaN equals any other. */
void same_floats(checker *c, const char *what, const float *want, const float *got, size_t n);
void same_ids(checker *c, const int32_t *want, const int32_t *got, size_t n);
void same_top(checker *c, const ead_top *want, const ead_top *got, size_t n);

/* An executor of each kind for one model. Their caches start with the same values. */
typedef struct {
    ead_executor *cpu, *device;
} pair;

pair open_pair(checker *c, const ead_model *model, ead_executor_size size);
void close_pair(pair p);
void write_both(pair p, ead_state_kind kind, uint32_t slot, const uint16_t *cells);
void same_pages(checker *c, pair p);

void check_operations(checker *c);
void check_steps(checker *c);
void check_head(checker *c);

#endif
