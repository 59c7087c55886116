/* Settings as a JSON object, under the names that OpenAI's and vLLM's requests use. */
#ifndef EAD_ENGINE_SETTINGS_JSON_H
#define EAD_ENGINE_SETTINGS_JSON_H

#include <jansson.h>

#include "base/buffer.h"
#include "eadem/eadem.h"

/* min_tokens and the parts of the constraint are written only where they differ from the defaults. */
void ead_settings_write(ead_buffer *out, const ead_settings *settings);

/* Equal texts stand for equal constraints. */
void ead_constraint_write(ead_buffer *out, const ead_constraint *constraint);

/* Reads a record's settings. They are those that were in force, so unlike ead_settings_parse it takes a
 * schema as it stands. */
ead_status ead_settings_read(json_t *object, ead_settings **out, ead_error *err);

/* A copy in one block, with its bias sorted. The caller frees it. */
ead_status ead_settings_copy(const ead_settings *settings, ead_settings **out, ead_error *err);

/* Appends an array of ids. `name` is for the message. */
ead_status ead_ids_read(const json_t *array, const char *name, ead_id_list *ids, ead_error *err);

#endif
