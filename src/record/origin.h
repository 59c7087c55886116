/* Which weights a record was made with, beside those of a model. */
#ifndef EAD_RECORD_ORIGIN_H
#define EAD_RECORD_ORIGIN_H

#include "base/json.h"
#include "eadem/weights.h"

/* Refuses a record that the model's weights did not make, alone or with one of its adapters, and says what
 * differs. `adapter` gets the one that did, or an empty name. */
ead_status ead_origin_find(const ead_model *model, const json_t *record, ead_adapter_info *adapter,
                           ead_error *err);

#endif
