/* Tells logprobs that a tool has rounded from ones that are wrong. A tool rounds all of a record alike, to so
 * many decimals or significant digits, so one short number among long ones is not taken for rounding. */
#ifndef EAD_RECORD_ROUNDING_H
#define EAD_RECORD_ROUNDING_H

#include "base/json.h"

/* The most that any number of a record's logprobs has. A zeroed one has seen none. */
typedef struct {
    int decimals, digits;
} ead_precision;

/* Takes in a number, or lists of them at any depth, in which the first of a top list's pair is an id. */
void ead_precision_observe(ead_precision *precision, const json_t *logprobs);

/* Whether `given` is what rounding to that precision makes of the float32 `exact`. */
bool ead_is_rounded(ead_precision precision, double given, float exact);

#endif
