#include "sources.h"

#include "base/json_fields.h"
#include "eadem/weights.h"

static ead_status unusable(ead_error *err, const char *what) {
    return ead_refuse(err, "model", "its %s could not be loaded", what);
}

/* The scheme keeps the library from reading the name as a path, and the library checks the rest. */
static bool write_hub_name(const json_t *source, char *out, size_t size) {
    const char *hub = ead_json_c_string(json_object_get(source, "hub"));
    const char *commit = ead_json_c_string(json_object_get(source, "commit"));
    if (!hub || !commit)
        return false;
    const int repo = (int)strcspn(hub, ":");
    snprintf(out, size, "hf://%.*s@%s%s", repo, hub, commit, hub + repo);
    return true;
}

static void announce_download(const char *what, const char *name) {
    tell("the records name the %s %s, which is downloaded unless the cache has it", what,
         name + strlen("hf://"));
}

static ead_status read_source(const json_t *source, hub_source *out, ead_error *err) {
    static const char advice[] = "name the model: eadem verify MODEL RECORDS";
    const json_t *quant = ead_json_member(source, "quant"), *file = ead_json_member(source, "file");
    out->quant = ead_json_is_word(quant, "q8_0")   ? EAD_QUANT_Q8_0
                 : ead_json_is_word(quant, "q4_0") ? EAD_QUANT_Q4_0
                                                   : EAD_QUANT_NONE;
    if (quant && !out->quant)
        return ead_refuse(err, "model", "its 'quant' is unknown to this version");
    const json_t *kv = ead_json_member(source, "kv");
    out->kv = ead_json_is_word(kv, "q8") ? EAD_KV_Q8 : EAD_KV_F16;
    if (kv && !out->kv)
        return ead_refuse(err, "model", "its 'kv' is unknown to this version");
    if (write_hub_name(source, out->name, sizeof out->name))
        return EAD_OK;
    if (!file)
        return ead_refuse(err, "model", "it does not say where its weights came from; %s", advice);
    return ead_refuse(err, "model", "its weights came from the local '%.*s'; %s%s%.*s%s",
                      EAD_STR_ARG(ead_json_str(file)), advice, quant ? " --quant " : "",
                      EAD_STR_ARG(ead_json_str(quant)), kv ? " --kv q8" : "");
}

static ead_status load_model(const options *o, const json_t *source, named_weights *w, ead_error *err) {
    hub_source wanted = {0};
    EAD_TRY(read_source(source, &wanted, err));
    if (strcmp(wanted.name, w->model.name) != 0 || wanted.quant != w->model.quant ||
        wanted.kv != w->model.kv) {
        close_session(&w->s);
        w->model = wanted;
        options named = *o;
        named.model = w->model.name;
        named.load.quant = wanted.quant;
        named.load.kv = wanted.kv;
        announce_download("model", wanted.name);
        w->failed = open_session(&named, WITH_ENGINE, &w->s) != EXIT_SUCCESS;
    }
    return w->failed ? unusable(err, "model") : EAD_OK;
}

/* One that is not on the hub is left for the replay to name. */
static ead_status load_adapter(const json_t *source, named_weights *w, ead_error *err) {
    const char *fingerprint = ead_json_c_string(json_object_get(source, "fingerprint"));
    char name[sizeof w->failed_adapter];
    if (!fingerprint || !write_hub_name(source, name, sizeof name))
        return EAD_OK;
    ead_adapter_info loaded;
    for (size_t i = 0; ead_model_get_adapter(w->s.model, i, &loaded); i++)
        if (strcmp(loaded.fingerprint, fingerprint) == 0 || strcmp(loaded.name, fingerprint) == 0)
            return EAD_OK;
    if (strcmp(name, w->failed_adapter) == 0)
        return unusable(err, "adapter");
    announce_download("adapter", name);
    if (report(ead_model_add_adapter_from_path(w->s.model, fingerprint, name, show_progress, NULL, err),
               err) == EXIT_SUCCESS)
        return EAD_OK;
    memcpy(w->failed_adapter, name, sizeof name);
    return unusable(err, "adapter");
}

ead_status load_named_weights(const options *o, ead_str record, named_weights *w, ead_error *err) {
    ead_fields fields;
    json_t *parts = NULL;
    ead_status status = ead_fields_split(record, &fields, err);
    if (status == EAD_OK)
        status = ead_fields_build(&fields, (const char *[]){"stats"}, 1, &parts, err);
    const json_t *source = json_object_get(json_object_get(parts, "stats"), "source");
    if (status == EAD_OK)
        status = load_model(o, source, w, err);
    if (status == EAD_OK)
        status = load_adapter(json_object_get(source, "adapter"), w, err);
    json_decref(parts);
    ead_fields_free(&fields);
    return status;
}
