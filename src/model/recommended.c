/* The sampling settings that a model's publisher recommends, and the tokens that it bans. */
#include "formats/text_file.h"
#include "model/arch/arch.h"
#include "model/model.h"

enum { TEMPERATURE, TOP_K, TOP_P, MIN_P, REPETITION, SETTINGS };

static const struct {
    const char *json, *gguf;
} keys[SETTINGS] = {
    {"temperature", "general.sampling.temp"},
    {"top_k", "general.sampling.top_k"},
    {"top_p", "general.sampling.top_p"},
    {"min_p", "general.sampling.min_p"},
    {"repetition_penalty", "general.sampling.penalty_repeat"},
};

/* transformers samples only where do_sample says so, and then with top-k 50 unless told otherwise. */
static ead_status read_folder(const char *folder, double values[SETTINGS], ead_error *err) {
    json_t *config;
    EAD_TRY(ead_json_load(folder, "generation_config.json", true, &config, err));
    ead_status status = EAD_OK;
    const json_t *flag = json_object_get(config, "do_sample");
    if (flag && !json_is_boolean(flag) && !json_is_null(flag))
        status = ead_fail(err, EAD_ERR_FORMAT, "'do_sample' in generation_config.json is not true or false");
    const bool samples = json_is_true(flag);
    values[TOP_K] = samples ? 50 : 0;
    for (size_t i = 0; i < SETTINGS; i++) {
        const json_t *value = json_object_get(config, keys[i].json);
        if (json_is_number(value))
            values[i] = json_number_value(value);
        else if (value && !json_is_null(value))
            status =
                ead_fail(err, EAD_ERR_FORMAT, "'%s' in generation_config.json is not a number", keys[i].json);
    }
    if (config && !samples)
        values[TEMPERATURE] = 0;
    json_decref(config);
    return status;
}

ead_status ead_recommended_rule(const ead_checkpoint *checkpoint, ead_rule *rule, ead_error *err) {
    double values[SETTINGS] = {[TEMPERATURE] = 1, [TOP_P] = 1, [REPETITION] = 1};
    if (!checkpoint->gguf)
        EAD_TRY(read_folder(checkpoint->path, values, err));
    for (size_t i = 0; checkpoint->gguf && i < SETTINGS; i++)
        EAD_TRY(ead_gguf_get_float(checkpoint->gguf, keys[i].gguf, &values[i], err));
    *rule = (ead_rule){
        .temperature = (float)values[TEMPERATURE],
        .top_k = values[TOP_K] >= 1 && values[TOP_K] <= INT32_MAX ? (uint32_t)values[TOP_K] : 0,
        .top_p = (float)values[TOP_P],
        .min_p = (float)values[MIN_P],
        .repetition_penalty = (float)values[REPETITION],
        .seed = EAD_FRESH_SEED,
    };
    return EAD_OK;
}

/* ---- Suppressed tokens ---- */

static ead_status suppress(ead_model *m, int64_t id, ead_error *err) {
    if (id < 0 || (uint64_t)id >= m->info.vocab || m->n_suppressed == EAD_MOST_SUPPRESSED)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "'suppress_tokens' of %s is not a list of up to %d of its tokens", m->path,
                        EAD_MOST_SUPPRESSED);
    size_t at = 0;
    while (at < m->n_suppressed && m->suppressed[at] < id)
        at++;
    if (at < m->n_suppressed && m->suppressed[at] == id)
        return EAD_OK;
    memmove(m->suppressed + at + 1, m->suppressed + at, (m->n_suppressed++ - at) * sizeof *m->suppressed);
    m->suppressed[at] = (int32_t)id;
    return EAD_OK;
}

static ead_status read_gguf_suppressed(ead_model *m, const ead_gguf *gguf, ead_error *err) {
    int64_t *ids;
    size_t count;
    ead_status status = ead_gguf_get_ints(gguf, "tokenizer.ggml.suppress_tokens", &ids, &count, err);
    for (size_t i = 0; status == EAD_OK && i < count; i++)
        status = suppress(m, ids[i], err);
    free(ids);
    return status;
}

/* Release 1 passed over the list, and its records must still hold. */
ead_status ead_suppressed_read(ead_model *m, const ead_checkpoint *checkpoint, ead_error *err) {
    if (m->arch->of_release_1)
        return EAD_OK;
    if (checkpoint->gguf)
        return read_gguf_suppressed(m, checkpoint->gguf, err);
    json_t *config;
    EAD_TRY(ead_json_load(checkpoint->path, "generation_config.json", true, &config, err));
    const json_t *ids = ead_json_member(config, "suppress_tokens");
    ead_status status = ids && !json_is_array(ids) ? suppress(m, -1, err) : EAD_OK;
    for (size_t i = 0; status == EAD_OK && i < json_array_size(ids); i++) {
        int64_t id = -1;
        ead_json_whole(json_array_get(ids, i), 0, INT32_MAX, &id);
        status = suppress(m, id, err);
    }
    json_decref(config);
    return status;
}
