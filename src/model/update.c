/* Gives a loaded model other weights, by the same steps that loaded its first. */
#include "base/float_modes.h"
#include "eadem/weights.h"
#include "model/bind.h"
#include "model/config.h"
#include "model/fingerprint.h"

static ead_status check_model(const ead_model *m, ead_error *err) {
    if (!m->current)
        return ead_fail(err, EAD_ERR_ARG, "the model was loaded without its weights");
    if (m->ranks)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "a split model cannot be updated; load it again");
    if (!m->config)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "a model loaded from GGUF cannot be updated; load its Hugging Face folder instead");
    return EAD_OK;
}

static ead_status update(ead_model *m, const ead_checkpoint *checkpoint, ead_error *err) {
    const ead_model_options options = {.threads = m->threads, .expert_bytes = m->expert_bytes};
    const bool brings_mtp = m->outline.has_mtp && ead_mtp_root(checkpoint, m->outline.n_layers);
    ead_new_weights fresh = {.mtp_source = brings_mtp ? checkpoint : NULL};
    ead_status status = ead_model_bind(m, checkpoint, &fresh, err);
    if (status == EAD_OK)
        status = ead_model_install(m, checkpoint, &options, &fresh, err);
    ead_new_weights_free(&fresh);
    return status;
}

/* ---- From memory ---- */

ead_status ead_model_update(ead_model *model, const ead_named_tensor *tensors, size_t count, ead_error *err) {
    EAD_TRY(check_model(model, err));
    ead_checkpoint checkpoint;
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_status status = ead_checkpoint_of_tensors(tensors, count, &checkpoint, err);
    if (status == EAD_OK)
        status = update(model, &checkpoint, err);
    ead_float_modes_leave(&modes);
    ead_checkpoint_close(&checkpoint);
    return status;
}

/* ---- From files ---- */

static ead_status sketch_whole(ead_config *config, ead_program *program, ead_error *err) {
    EAD_TRY(ead_program_sketch(config, EAD_KV_F16, program, err));
    EAD_TRY(ead_program_derive(program, (ead_layer_range){0, program->outline.n_layers}, err));
    ead_program_finish(program);
    return EAD_OK;
}

/* Which biases and which head there are is left to the tensors, and the context changes no result. */
static ead_status compare_configs(ead_config *own, ead_config *given, ead_error *err) {
    ead_program ours = {0}, theirs = {0};
    ead_status status = sketch_whole(own, &ours, err);
    if (status == EAD_OK)
        status = sketch_whole(given, &theirs, err);
    const char *difference = NULL;
    if (status == EAD_OK)
        difference = own->arch == given->arch ? ead_program_difference(&ours, &theirs) : "the architecture";
    ead_program_free(&ours);
    ead_program_free(&theirs);
    if (!difference)
        return status;
    ead_error_set(err, "differs from the model's in %s; load it as a model of its own", difference);
    ead_error_prefix(err, "%s", given->path);
    return EAD_ERR_FORMAT;
}

static ead_status open_folder(const ead_model *m, const char *path, ead_checkpoint *checkpoint,
                              ead_error *err) {
    EAD_TRY(ead_checkpoint_open(path, true, checkpoint, err));
    ead_config *given;
    ead_status status = ead_config_open(checkpoint, &given, err);
    if (status == EAD_OK)
        status = compare_configs(m->config, given, err);
    ead_config_free(given);
    return status;
}

ead_status ead_model_update_from_path(ead_model *model, const char *path, ead_error *err) {
    EAD_TRY(check_model(model, err));
    if (!path || !path[0])
        return ead_fail(err, EAD_ERR_ARG, "the path of the new weights is empty");
    ead_path_kind kind;
    EAD_TRY(ead_path_find(path, &kind, err));
    ead_checkpoint checkpoint;
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_status status = kind == EAD_PATH_FOLDER ? open_folder(model, path, &checkpoint, err)
                                                : ead_checkpoint_open_safetensors(path, &checkpoint, err);
    if (status == EAD_OK)
        status = update(model, &checkpoint, err);
    ead_float_modes_leave(&modes);
    ead_checkpoint_close(&checkpoint);
    return status;
}
