/* Reads a LoRA adapter as PEFT saves it. */
#ifndef EAD_MODEL_ADAPTER_LOAD_H
#define EAD_MODEL_ADAPTER_LOAD_H

#include <jansson.h>

#include "model/adapter.h"

/* ---- adapter_load.c ---- */

/* Fills a zeroed adapter's matrices, and its info but for the name. It keeps what it owns after a failure. */
ead_status ead_adapter_load(const ead_program *program, const json_t *config,
                            const ead_checkpoint *checkpoint, ead_adapter *adapter, ead_error *err);

/* ---- adapter_config.c: PEFT's adapter_config.json ---- */

/* Refuses one that asks for more than plain LoRA. */
ead_status ead_lora_config_check(const json_t *config, ead_error *err);

/* What multiplies the product of a module's two matrices. */
ead_status ead_lora_scaling(const json_t *config, const char *module, size_t rank, double *out,
                            ead_error *err);

#endif
