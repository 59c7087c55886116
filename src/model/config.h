/* A model's configuration, from config.json or from a GGUF header, as its architecture reads it.
 *
 * A key is written "IN A FOLDER|IN A GGUF", where the second lacks the architecture's prefix. A side is empty
 * if its format has no such key, and may list several spellings with commas between them, of which the first
 * that is present counts. After the first fault, reads give harmless values, so that a run of them is checked
 * once. */
#ifndef EAD_MODEL_CONFIG_H
#define EAD_MODEL_CONFIG_H

#include "base/json.h"
#include "formats/checkpoint.h"
#include "model/program.h"

typedef struct ead_architecture ead_architecture;

typedef struct ead_config {
    const ead_architecture *arch;
    char path[EAD_PATH_MAX]; /* of the file, for messages */

    json_t *root;                     /* a folder's, over the architecture's defaults; or NULL */
    json_t *object;                   /* in which keys are looked for: that, or one within it */
    const ead_checkpoint *checkpoint; /* a GGUF's, which must stay open; or NULL */
    bool *asked;                      /* for each key of the GGUF */
    size_t fp8_block[2];              /* a folder's: the rows and columns of FP8 weights that share a scale */
    bool lacks_head;                  /* it is an embedder's, whose folder has no head's matrix */

    ead_status status;
    ead_error error;
} ead_config;

/* Finds the architecture. Free *out after a failure too. */
ead_status ead_config_open(const ead_checkpoint *checkpoint, ead_config **out, ead_error *err);
void ead_config_free(ead_config *config);

/* Returns the first fault. A key of a GGUF that was never asked for is one, since it may change the result.
 */
ead_status ead_config_outcome(ead_config *config, ead_error *err);

static inline bool ead_is_gguf(const ead_config *c) {
    return c->root == NULL;
}

/* The side of a key, or of a tensor's name, that is for this format. Without a bar, both have the same. */
ead_str ead_config_side(const ead_config *c, const char *both);

/* Notes a fault, unless there is one already. */
void ead_config_fail(ead_config *c, ead_status status, const char *fmt, ...) EAD_PRINTF(3, 4);

/* Notes that the key's value asks for something that we do not implement. */
void ead_config_refuse(ead_config *c, const char *key);

/* ---- Values. In JSON, null counts as absent. ---- */

#define EAD_NEEDED (-1) /* as a fallback */

bool ead_config_has(ead_config *c, const char *key);

/* A whole number up to `most`, and from 1 up unless the fallback is 0. It is 1 after a fault. */
size_t ead_read_size(ead_config *c, const char *key, int64_t fallback, int64_t most);

/* A fallback of NaN means that the key is needed. */
double ead_read_number(ead_config *c, const char *key, double fallback);
bool ead_read_flag(ead_config *c, const char *key, bool fallback);
ead_str ead_read_word(ead_config *c, const char *key, const char *fallback);

/* Whether the key holds a list; if so, it must have `count` numbers or flags, which go to `out`. */
bool ead_read_list(ead_config *c, const char *key, size_t count, double *out);

/* A needed key that holds one number for all layers, or a list, which may go on past them. Sizes are whole,
 * and at least `least`. */
void ead_read_each_layer(ead_config *c, const char *key, size_t n_layers, double *out);
void ead_read_layer_sizes(ead_config *c, const char *key, size_t n_layers, int least, size_t *out);

/* For a choice that only a GGUF's tensors show. `name` has no layer's prefix, but has its end. */
bool ead_gguf_has_tensor(const ead_config *c, size_t layer, const char *name);

/* The key may be absent, or hold the one value that we implement. */
void ead_expect(ead_config *c, const char *key, double value);

/* Makes the reads that follow look into this object of a folder's configuration, which may be NULL. Returns
 * the one that they looked into, to be given back afterwards. For a GGUF it does nothing. */
json_t *ead_config_enter(ead_config *c, json_t *object);

#endif
