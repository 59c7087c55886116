#include "record/origin.h"

#include "model/adapter.h"
#include "model/model.h"

static ead_str member(const json_t *object, const char *name) {
    return ead_json_str(json_object_get(object, name));
}

static bool differs(const json_t *theirs, const json_t *ours, const char *name) {
    return !ead_str_equal(member(theirs, name), member(ours, name));
}

static void add_place(ead_buffer *out, const json_t *source) {
    const ead_str hub = member(source, "hub"), file = member(source, "file");
    if (hub.size)
        ead_buffer_printf(out, "%.*s at commit %.10s", EAD_STR_ARG(hub), member(source, "commit").data);
    else if (file.size)
        ead_buffer_printf(out, "'%.*s'", EAD_STR_ARG(file));
    else
        ead_buffer_add_text(out, "tensors in memory");
}

static void add_quant(ead_buffer *out, const json_t *source) {
    const ead_str quant = member(source, "quant");
    ead_buffer_printf(out, quant.size ? "'quant' %.*s" : "no 'quant'%.*s", EAD_STR_ARG(quant));
}

static const char *kv_of(const json_t *source) {
    return member(source, "kv").size ? member(source, "kv").data : "f16";
}

static void explain_weights(ead_buffer *out, const json_t *theirs, const json_t *ours) {
    const bool moved =
        differs(theirs, ours, "hub") || differs(theirs, ours, "commit") || differs(theirs, ours, "file");
    if (differs(theirs, ours, "quant")) {
        ead_buffer_add_text(out, "it had ");
        add_quant(out, theirs);
        ead_buffer_add_text(out, ", and these have ");
        add_quant(out, ours);
    } else if (differs(theirs, ours, "kv")) {
        ead_buffer_printf(out, "it had 'kv' %s, and these have 'kv' %s", kv_of(theirs), kv_of(ours));
    } else if (differs(theirs, ours, "tensors")) {
        ead_buffer_printf(out, "the tensors%s differ",
                          differs(theirs, ours, "vocabulary") ? " and the vocabulary" : "");
    } else if (differs(theirs, ours, "vocabulary")) {
        ead_buffer_add_text(out, "the tensors agree, but the vocabulary differs");
    } else {
        ead_buffer_add_text(
            out, "the tensors and the vocabulary agree, but the configuration or the end tokens differ");
    }
    if (!moved)
        return;
    ead_buffer_add_text(out, "; it came from ");
    add_place(out, theirs);
    ead_buffer_add_text(out, ", and these from ");
    add_place(out, ours);
}

/* Records of release 1 name no source. */
static void explain(ead_buffer *out, const json_t *record, const ead_weight_set *weights) {
    const json_t *theirs = ead_json_member(json_object_get(record, "stats"), "source");
    const json_t *adapter = ead_json_member(theirs, "adapter");
    char adapted[EAD_FINGERPRINT_SIZE];
    ead_adapted_fingerprint(weights->fingerprint,
                            member(adapter, "fingerprint").size ? member(adapter, "fingerprint").data : "",
                            adapted);
    if (!member(theirs, "tensors").size) {
        ead_buffer_add_text(out, "check the model and 'quant'");
    } else if (adapter && ead_str_is(member(record, "model"), adapted)) {
        ead_buffer_add_text(out, "the model is the same, but it had the adapter from ");
        add_place(out, adapter);
        ead_buffer_printf(out, " (%.*s), which is not loaded; give it as 'lora'",
                          EAD_STR_ARG(member(adapter, "fingerprint")));
    } else {
        ead_buffer text = {0};
        ead_buffer_printf(&text, "{%s}", weights->source.data);
        json_t *ours =
            text.failed ? NULL : ead_json_parse(ead_buffer_view(&text), (ead_json_options){0}, NULL);
        explain_weights(out, theirs, ours);
        out->failed |= !ours;
        json_decref(ours);
        ead_buffer_free(&text);
    }
}

static ead_status find(const ead_model *model, const ead_weight_set *weights, const json_t *record,
                       ead_adapter_info *adapter, ead_error *err) {
    const ead_str named = member(record, "model");
    if (ead_str_is(named, weights->fingerprint))
        return EAD_OK;
    for (size_t i = 0; ead_model_get_adapter(model, i, adapter); i++)
        if (ead_str_is(named, adapter->model_fingerprint))
            return EAD_OK;
    ead_buffer why = {0};
    explain(&why, record, weights);
    const ead_status status = why.failed ? ead_fail_nomem(err)
                                         : ead_fail(err, EAD_ERR_MISMATCH,
                                                    "it was made with the weights %.*s, but these are %s; %s",
                                                    EAD_STR_ARG(named), weights->fingerprint, why.data);
    ead_buffer_free(&why);
    return ead_blame(err, "model", status);
}

ead_status ead_origin_find(const ead_model *model, const json_t *record, ead_adapter_info *adapter,
                           ead_error *err) {
    *adapter = (ead_adapter_info){0};
    ead_weight_set *weights = ead_weight_set_hold(model);
    const ead_status status = find(model, weights, record, adapter, err);
    ead_weight_set_release(weights);
    return status;
}
