/* What a request may ask for: the table of capabilities, and the limits. */
#ifndef EAD_ENGINE_REQUEST_H
#define EAD_ENGINE_REQUEST_H

#include "model/model.h"

enum { EAD_MOST_CHOICES = 4096 };

#define EAD_LAST_CAPABILITY EAD_CAN_RERANK

/* The capabilities of an engine on this model. */
uint32_t ead_capabilities_of(const ead_model *model, uint32_t denied);

/* Checks a request against the engine's limits, and resolves its seed, its length, its reasoning and its tool
 * format. */
ead_status ead_request_resolve(ead_request *request, const ead_model *model, size_t context, uint32_t denied,
                               ead_error *err);

/* Adds a ban for each token that the model suppresses and the resolved request's bias does not name, so that
 * its records state them. The caller frees *owned, to which the bias may then point. */
ead_status ead_request_suppress(ead_request *request, const ead_model *model, ead_bias **owned,
                                ead_error *err);

/* Checks a rule once its bias has been copied and sorted. */
ead_status ead_request_check_rule(const ead_rule *rule, size_t vocab, ead_error *err);

/* Refuses a stop string that mixes a special token with more. Special tokens are not part of the text, so it
 * could never match. */
ead_status ead_stop_check(const ead_tokenizer *tokenizer, const char *stop, ead_error *err);

#endif
