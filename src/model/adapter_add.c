/* Adds adapters to a model, from memory, a folder or the hub, and removes them. */
#include "model/adapter_load.h"

#include "base/float_modes.h"
#include "base/json.h"
#include "base/utf8.h"
#include "formats/text_file.h"
#include "hub/hub.h"
#include "model/model.h"
#include "model/source.h"

static ead_status check_change(const ead_model *model, const char *name, ead_error *err) {
    const size_t size = name ? strlen(name) : 0;
    if (!model->current)
        return ead_fail(err, EAD_ERR_ARG, "the model was loaded without its weights");
    if (model->ranks && model->ranks->in_use)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "the adapters of a split model cannot change once its engine has started");
    if (size == 0 || size > EAD_MAX_ADAPTER_NAME || ead_utf8_valid_prefix(name, size) < size)
        return ead_fail(err, EAD_ERR_ARG, "an adapter's name must be 1 to %d bytes of UTF-8",
                        EAD_MAX_ADAPTER_NAME);
    return EAD_OK;
}

ead_status ead_model_remove_adapter(ead_model *model, const char *name, ead_error *err) {
    EAD_TRY(check_change(model, name, err));
    return ead_adapter_replace(model, name, NULL)
               ? EAD_OK
               : ead_fail(err, EAD_ERR_NOT_FOUND, "no adapter is named '%s'", name);
}

/* `folder` is NULL for tensors in memory. */
static ead_status add(ead_model *model, const char *name, const json_t *config,
                      const ead_checkpoint *checkpoint, const char *folder, ead_error *err) {
    ead_adapter *adapter = calloc(1, sizeof *adapter);
    if (!adapter)
        return ead_fail_nomem(err);
    adapter->holders = 1;
    snprintf(adapter->info.name, sizeof adapter->info.name, "%s", name);
    ead_weight_set *set = ead_weight_set_hold(model);
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_status status = ead_adapter_load(&set->program, config, checkpoint, adapter, err);
    ead_float_modes_leave(&modes);
    ead_weight_set_release(set);

    ead_buffer_add_byte(&adapter->source, '{');
    if (folder)
        ead_source_add_place(&adapter->source, folder);
    ead_buffer_printf(&adapter->source, "\"fingerprint\":\"%s\"}", adapter->info.fingerprint);
    if (status == EAD_OK && adapter->source.failed)
        status = ead_fail_nomem(err);
    if (status == EAD_OK) {
        ead_adapter_replace(model, name, adapter);
        return EAD_OK;
    }
    ead_error_prefix(err, "the adapter '%s'", name);
    ead_adapter_release(adapter);
    return status;
}

ead_status ead_model_add_adapter(ead_model *model, const char *name, const char *config,
                                 const ead_named_tensor *tensors, size_t count, ead_error *err) {
    EAD_TRY(check_change(model, name, err));
    json_t *parsed;
    EAD_TRY(ead_json_parse_argument(ead_str_of(config ? config : ""), (ead_json_options){0}, "config",
                                    &parsed, err));
    ead_checkpoint checkpoint;
    ead_status status = ead_checkpoint_of_tensors(tensors, count, &checkpoint, err);
    if (status == EAD_OK)
        status = add(model, name, parsed, &checkpoint, NULL, err);
    ead_checkpoint_close(&checkpoint);
    json_decref(parsed);
    return status;
}

static ead_status find_weights(const char *folder, char path[EAD_PATH_MAX], ead_error *err) {
    ead_path_kind kind;
    EAD_TRY(ead_path_find(folder, &kind, err));
    if (kind != EAD_PATH_FOLDER)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "%.300s is a file; name the folder in which PEFT saved " EAD_ADAPTER_CONFIG, folder);
    EAD_TRY(ead_path_join(path, folder, EAD_ADAPTER_WEIGHTS, err));
    EAD_TRY(ead_path_find(path, &kind, err));
    if (kind == EAD_PATH_ABSENT)
        return ead_fail(err, EAD_ERR_NOT_FOUND,
                        "%.300s has no " EAD_ADAPTER_WEIGHTS "; save the adapter with PEFT, as safetensors",
                        folder);
    return EAD_OK;
}

ead_status ead_model_add_adapter_from_path(ead_model *model, const char *name, const char *path,
                                           ead_progress_fn *progress, void *user, ead_error *err) {
    EAD_TRY(check_change(model, name, err));
    if (!path || !path[0] || strlen(path) >= EAD_PATH_MAX)
        return ead_fail(err, EAD_ERR_ARG, "the adapter's path is empty or too long");
    const ead_hub_options hub = {.adapter = true, .progress = progress, .progress_user = user};
    char folder[EAD_PATH_MAX], weights[EAD_PATH_MAX];
    EAD_TRY(ead_hub_locate(path, &hub, folder, err));
    EAD_TRY(find_weights(folder, weights, err));
    json_t *config;
    EAD_TRY(ead_json_load(folder, EAD_ADAPTER_CONFIG, false, &config, err));
    ead_checkpoint checkpoint;
    ead_status status = ead_checkpoint_open_safetensors(weights, &checkpoint, err);
    if (status == EAD_OK)
        status = add(model, name, config, &checkpoint, folder, err);
    ead_checkpoint_close(&checkpoint);
    json_decref(config);
    return status;
}
