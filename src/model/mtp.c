#include "model/mtp.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

#include "base/mix.h"
#include "hub/listing.h"
#include "model/arch/arch.h"
#include "model/bind.h"

/* ---- Finding it ---- */

/* Returns 0 or errno's value. */
static int list_beside(const char *model, const char *folder, ead_mtp_search *search) {
    DIR *dir = opendir(folder[0] ? folder : ".");
    if (!dir) /* a folder may let its files be read but not listed */
        return errno == EACCES ? 0 : errno;
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry)
            break;
        ead_mtp_consider(search, model, entry->d_name);
    }
    const int code = errno;
    closedir(dir);
    return code;
}

/* Leaves the path empty if there is none. */
static ead_status find_beside(const char *model, char path[EAD_PATH_MAX], ead_error *err) {
    const char *slash = strrchr(model, '/'), *name = slash ? slash + 1 : model;
    char folder[EAD_PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(name - model), model);
    ead_mtp_search search = {0};
    const int code = list_beside(name, folder, &search);
    if (code)
        return ead_fail(err, code == ENOMEM ? EAD_ERR_NOMEM : EAD_ERR_IO, "cannot list the folder of %s: %s",
                        model, strerror(code));
    path[0] = '\0';
    return search.best[0] ? ead_path_join(path, folder[0] ? folder : ".", search.best, err) : EAD_OK;
}

static ead_status open_separate(const ead_model *m, const char *path, ead_checkpoint *separate,
                                ead_error *err) {
    EAD_TRY(ead_checkpoint_open(path, true, separate, err));
    if (separate->gguf && ead_mtp_root(separate, m->outline.n_layers))
        return EAD_OK;
    return ead_fail(err, EAD_ERR_FORMAT, "%s is no GGUF file with the MTP layer of a model of %zu layers",
                    path, m->outline.n_layers);
}

static ead_status name_way_out(ead_status status, ead_error *err) {
    if (err && (status == EAD_ERR_FORMAT || status == EAD_ERR_UNSUPPORTED))
        ead_error_prefix(err, "the MTP layer, which \"off\" as the option 'mtp' leaves out");
    return status;
}

ead_status ead_mtp_find(const ead_model *m, const ead_checkpoint *own, const char *named,
                        ead_checkpoint *separate, const ead_checkpoint **source, ead_error *err) {
    *source = NULL;
    const bool is_off = named && strcmp(named, "off") == 0;
    named = is_off ? NULL : named;
    if (named && !m->arch->build_mtp)
        return ead_fail(err, EAD_ERR_ARG, "a %s model takes no MTP layer", m->arch->name);
    if (named && !own->gguf)
        return ead_fail(err, EAD_ERR_ARG, "a separate MTP layer goes with a GGUF model, but %s is a folder",
                        own->path);
    if (own->gguf && m->arch->build_mtp && ead_mtp_root(own, m->outline.n_layers) &&
        !ead_tensor_find(&own->tensors, "blk.0.attn_norm.weight"))
        return ead_fail(err, EAD_ERR_ARG,
                        "%s holds only an MTP layer; give it as the option 'mtp' of its model", own->path);
    if (is_off || !m->arch->build_mtp || !ead_model_has_head(m))
        return EAD_OK;
    if (!named && ead_mtp_root(own, m->outline.n_layers))
        *source = own;
    if (*source || !own->gguf)
        return EAD_OK;
    char beside[EAD_PATH_MAX];
    if (!named)
        EAD_TRY(find_beside(own->path, beside, err));
    if (!named && !beside[0])
        return EAD_OK;
    *source = separate;
    return name_way_out(open_separate(m, named ? named : beside, separate, err), err);
}

/* ---- Building it ---- */

/* Without a source, the program has only its numbers. */
static ead_status build(const ead_model *m, const ead_checkpoint *source, ead_program *program,
                        ead_binding_list *bindings, ead_error *err) {
    ead_config copy = *m->config;
    program->is_mtp = true;
    ead_builder builder = {
        .config = &copy,
        .program = program,
        .checkpoint = source,
        .quant = m->quant,
        .kv = m->kv,
        .own.count = 1,
        .bindings = bindings,
        .root = source ? ead_mtp_root(source, m->outline.n_layers) : NULL,
        .mtp_block = m->outline.n_layers,
    };
    EAD_TRY(ead_build(&builder, err));
    return ead_program_derive(program, builder.own, err);
}

ead_status ead_mtp_add_state(ead_model *m, ead_error *err) {
    ead_program sketch = {0};
    const ead_status status = build(m, NULL, &sketch, NULL, err);
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        m->outline.slot[kind].all += sketch.outline.slot[kind].all;
        m->outline.slot[kind].own += ead_model_has_head(m) ? sketch.outline.slot[kind].all : 0;
    }
    m->outline.has_mtp = true;
    ead_program_free(&sketch);
    return status;
}

static ead_status load(const ead_model *m, const ead_checkpoint *source, ead_weight_set *set,
                       ead_binding_list *bindings, ead_error *err) {
    const ead_model_options options = {.threads = m->threads, .expert_bytes = SIZE_MAX};
    EAD_TRY(build(m, source, &set->program, bindings, err));
    EAD_TRY(ead_weights_load(source, bindings, &options, &set->weights, err));
    ead_program_finish(&set->program);
    for (size_t i = 0; i < bindings->count; i++)
        set->weights.hash = ead_roll(set->weights.hash, bindings->items[i].hash);
    return EAD_OK;
}

ead_status ead_mtp_load(const ead_model *m, const ead_checkpoint *source, ead_weight_set **out,
                        ead_error *err) {
    if (!(*out = ead_weight_set_create()))
        return ead_fail_nomem(err);
    ead_binding_list bindings = {0};
    const ead_status status = load(m, source, *out, &bindings, err);
    free(bindings.items);
    return name_way_out(status, err);
}
