/* Settings as a JSON object, under the names that OpenAI's and vLLM's requests use. */
#ifndef EAD_ENGINE_SETTINGS_JSON_H
#define EAD_ENGINE_SETTINGS_JSON_H

#include <jansson.h>

#include "base/buffer.h"
#include "eadem/eadem.h"

void ead_settings_write(ead_buffer *out, const ead_settings *settings);
void ead_ids_write(ead_buffer *out, const int32_t *ids, size_t count);

/* Owns what parsed settings point to, except strings, which stay the JSON's. A zeroed one is empty. */
typedef struct {
    ead_bias *bias;
    ead_id_list stop_ids;
    const char **stop;
} ead_settings_storage;

/* Overwrites the settings that `object` names, and refuses any other key. Ranges are checked at submission.
 */
ead_status ead_settings_read(json_t *object, ead_settings *settings, ead_settings_storage *storage,
                             ead_error *err);
void ead_settings_storage_free(ead_settings_storage *storage);

/* Appends an array of ids. `name` is for the message. */
ead_status ead_ids_read(const json_t *array, const char *name, ead_id_list *ids, ead_error *err);

#endif
