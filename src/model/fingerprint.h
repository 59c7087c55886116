/* What names a model: its tensors, its program's numbers and its vocabulary. It covers what is computed, not
 * how a format spells it, so a folder and a GGUF file that give the same replies can have the same
 * fingerprint. docs/formats.md has the recipe. */
#ifndef EAD_MODEL_FINGERPRINT_H
#define EAD_MODEL_FINGERPRINT_H

#include <inttypes.h>
#include <stdio.h>

#include "base/hash.h"
#include "model/model.h"

/* Of the loaded tensors. */
uint64_t ead_hash_tensors(const ead_model *model, const ead_program *program,
                          const ead_binding_list *bindings);

XXH128_hash_t ead_hash_model(const ead_model *model, const ead_program *program, uint64_t tensors);

static inline void ead_fingerprint_write(char out[EAD_FINGERPRINT_SIZE], XXH128_hash_t hash) {
    snprintf(out, EAD_FINGERPRINT_SIZE, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

/* Names a number in which the two differ, or returns NULL. The tensors' shapes are not compared. */
const char *ead_program_difference(const ead_program *a, const ead_program *b);

#endif
