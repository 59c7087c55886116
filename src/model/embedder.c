#include "model/embedder.h"

#include <stdio.h>

#include "formats/text_file.h"
#include "model/config.h"
#include "model/model.h"

static const char no_pooling[] =
    "the model's files name no pooling, so it gives no embeddings unless the option 'pooling' names one";

/* ---- A folder ---- */

static ead_status unsupported(const char *file, const char *what, ead_str name, ead_error *err) {
    return ead_fail(err, EAD_ERR_UNSUPPORTED, "%s asks for %s '%.*s', which is not supported", file, what,
                    EAD_STR_ARG(name));
}

/* Version 6 names the mode. Earlier ones have a flag for each. */
static ead_status read_mode(json_t *settings, ead_pooling *out, ead_error *err) {
    static const char *const names[][2] = {
        [EAD_POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
        [EAD_POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
        [EAD_POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
    };
    const json_t *named = ead_json_member(settings, "pooling_mode");
    ead_str mode = ead_json_str(json_array_size(named) == 1 ? json_array_get(named, 0) : named);
    size_t n_modes = ead_max(named != NULL, json_array_size(named));
    const char *key;
    json_t *value;
    json_object_foreach (named ? NULL : settings, key, value) {
        if (ead_str_starts(ead_str_of(key), "pooling_mode_") && json_is_true(value)) {
            mode = ead_str_of(key);
            n_modes++;
        }
    }
    if (n_modes != 1)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "the pooling has %zu modes; only one is supported",
                        n_modes);
    for (*out = EAD_POOL_MEAN; *out <= EAD_POOL_LAST; ++*out)
        if (ead_str_is(mode, names[*out][0]) || ead_str_is(mode, names[*out][1]))
            return EAD_OK;
    return unsupported("the pooling", "the mode", mode, err);
}

static bool has_prompt(const ead_embedder *e) {
    const char *name;
    json_t *prompt;
    json_object_foreach (e->prompts, name, prompt)
        if (json_string_length(prompt))
            return true;
    return false;
}

static ead_status read_pooling(ead_embedder *e, const char *folder, const char *path, ead_error *err) {
    if (!path || strchr(path, '/') || path[0] == '.')
        return ead_fail(err, EAD_ERR_FORMAT, "modules.json gives the pooling no folder within the model's");
    char within[EAD_PATH_MAX];
    json_t *settings;
    EAD_TRY(ead_path_join(within, folder, path, err));
    EAD_TRY(ead_json_load(within, "config.json", false, &settings, err));
    ead_status status = e->pooling ? EAD_OK : read_mode(settings, &e->pooling, err);
    const bool skips_prompt = json_is_false(json_object_get(settings, "include_prompt")) && has_prompt(e);
    if (status == EAD_OK && skips_prompt && e->pooling != EAD_POOL_LAST)
        status = ead_fail(err, EAD_ERR_UNSUPPORTED, "pooling that leaves out the prompt is not supported");
    json_decref(settings);
    return status;
}

static ead_status read_module(ead_embedder *e, const char *folder, const json_t *module, ead_error *err) {
    const ead_str type = ead_json_str(json_object_get(module, "type"));
    const bool is_standard = ead_str_starts(type, "sentence_transformers.");
    if (is_standard && ead_str_ends(type, ".Pooling")) {
        e->normalises = false;
        e->is_published = true;
        return read_pooling(e, folder, ead_json_c_string(json_object_get(module, "path")), err);
    }
    if (is_standard && ead_str_ends(type, ".Normalize")) {
        e->normalises = true;
        return EAD_OK;
    }
    return is_standard && ead_str_ends(type, ".Transformer")
               ? EAD_OK
               : unsupported("modules.json", "the module", type, err);
}

static ead_status read_modules(ead_embedder *e, const char *folder, ead_error *err) {
    json_t *modules;
    EAD_TRY(ead_json_load_list(folder, "modules.json", &modules, err));
    ead_status status = EAD_OK;
    for (size_t i = 0; status == EAD_OK && i < json_array_size(modules); i++)
        status = read_module(e, folder, json_array_get(modules, i), err);
    json_decref(modules);
    return status;
}

static ead_status read_prompts(ead_embedder *e, const json_t *settings, ead_error *err) {
    json_t *prompts = ead_json_member(settings, "prompts"), *prompt;
    bool valid = !prompts || json_is_object(prompts);
    const char *name;
    json_object_foreach (prompts, name, prompt)
        valid &= ead_json_is_text(prompt) || json_is_null(prompt);
    const json_t *chosen = ead_json_member(settings, "default_prompt_name");
    e->prompts = json_incref(prompts);
    e->default_prompt = json_object_get(prompts, ead_json_c_string(chosen));
    if (!valid || (chosen && !e->default_prompt))
        return ead_fail(
            err, EAD_ERR_FORMAT,
            "config_sentence_transformers.json needs 'prompts' that are texts, with its default among them");
    return EAD_OK;
}

/* A reranker's score goes through the sigmoid unless one of these names something else. */
static ead_status read_activation(ead_embedder *e, const json_t *settings, const json_t *config,
                                  ead_error *err) {
    const json_t *name = ead_json_member(settings, "activation_fn");
    name = name ? name : ead_json_member(ead_json_member(config, "sentence_transformers"), "activation_fn");
    name = name ? name : ead_json_member(config, "sbert_ce_default_activation_function");
    e->normalises = !ead_str_ends(ead_json_str(name), ".Identity");
    if (name && e->normalises && !ead_str_ends(ead_json_str(name), ".Sigmoid"))
        return unsupported("the reranker", "the activation", ead_json_str(name), err);
    return EAD_OK;
}

static ead_status read_width(ead_embedder *e, const json_t *settings, ead_error *err) {
    const json_t *given = ead_json_member(settings, "truncate_dim");
    int64_t width = 0;
    if (given && !ead_json_whole(given, 1, INT32_MAX, &width))
        return ead_fail(err, EAD_ERR_FORMAT, "'truncate_dim' must be a whole number from 1");
    e->usual_width = (size_t)width;
    return EAD_OK;
}

/* These would change the ids that the model reads. */
static ead_status check_processing(const json_t *own, ead_error *err) {
    static const char file[] = "sentence_bert_config.json";
    static const char *const lacking[] = {"query_length", "document_length", "query_expansion"};
    for (size_t i = 0; i < EAD_COUNT(lacking); i++)
        if (ead_json_member(own, lacking[i]))
            return unsupported(file, "the setting", ead_str_of(lacking[i]), err);
    if (json_object_size(ead_json_member(own, "processing_kwargs")))
        return unsupported(file, "the setting", ead_str_of("processing_kwargs"), err);
    if (ead_json_member(ead_json_member(own, "modality_config"), "message"))
        return unsupported(file, "a chat template, by the modality", ead_str_of("message"), err);
    const json_t *task = ead_json_member(own, "transformer_task");
    if (task && !ead_json_is_word(task, "feature-extraction") &&
        !ead_json_is_word(task, "sequence-classification"))
        return unsupported(file, "the task", ead_json_str(task), err);
    return EAD_OK;
}

/* From version 6 on, the limit is the tokenizer's. */
static ead_status read_input_rules(ead_embedder *e, const char *folder, ead_error *err) {
    json_t *own, *tokenizer;
    EAD_TRY(ead_json_load(folder, "sentence_bert_config.json", true, &own, err));
    const ead_status status = ead_json_load(folder, "tokenizer_config.json", true, &tokenizer, err);
    int64_t longest = 0;
    if (!ead_json_whole(ead_json_member(own, "max_seq_length"), 1, INT32_MAX, &longest))
        ead_json_whole(ead_json_member(tokenizer, "model_max_length"), 1, INT32_MAX, &longest);
    e->longest = (size_t)longest;
    e->needs_lower_case = json_is_true(json_object_get(own, "do_lower_case"));
    e->cuts_start = ead_json_is_word(ead_json_member(tokenizer, "truncation_side"), "left");
    if (check_processing(own, &e->lack) != EAD_OK)
        e->pooling = EAD_POOL_UNSET;
    json_decref(own);
    json_decref(tokenizer);
    return status;
}

static ead_status read_folder(ead_embedder *e, const char *folder, const json_t *config, ead_error *err) {
    json_t *settings;
    EAD_TRY(ead_json_load(folder, "config_sentence_transformers.json", true, &settings, err));
    ead_status status = read_prompts(e, settings, err);
    if (status == EAD_OK)
        status = read_activation(e, settings, config, err);
    if (status == EAD_OK)
        status = read_width(e, settings, err);
    json_decref(settings);
    EAD_TRY(status);
    EAD_TRY(read_modules(e, folder, err));
    if (e->pooling && json_is_false(json_object_get(config, "is_causal")))
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "a decoder that attends both ways is not supported");
    const json_t *code = ead_json_member(ead_json_member(config, "auto_map"), "AutoModel");
    if (e->pooling && code)
        return unsupported("config.json", "the publisher's own code", ead_json_str(code), err);
    return EAD_OK;
}

/* ---- The whole ---- */

/* A GGUF does not say whether to normalise. Every program that reads one does. */
ead_status ead_embedder_read(ead_model *m, ead_pooling wanted, ead_error *err) {
    ead_embedder *e = &m->embedder;
    *e = (ead_embedder){.pooling = wanted, .normalises = true};
    ead_error_set(&e->lack, "%s", no_pooling);
    if (ead_is_gguf(m->config)) {
        static const char key[] = "|pooling_type";
        const size_t stated = ead_read_size(m->config, key, 0, INT32_MAX);
        if (stated > EAD_POOL_LAST)
            ead_config_refuse(m->config, key);
        else if (!wanted)
            e->pooling = (ead_pooling)stated;
        return EAD_OK;
    }
    const ead_status status = read_folder(e, m->path, m->config->root, &e->lack);
    e->is_faulty = status != EAD_OK;
    if (e->is_faulty)
        e->pooling = EAD_POOL_UNSET;
    return status == EAD_ERR_NOMEM || status == EAD_ERR_IO ? ead_fail(err, status, "%s", e->lack.message)
                                                           : EAD_OK;
}

static ead_status settle_pooling(ead_model *m, ead_pooling wanted, ead_error *err) {
    ead_embedder *e = &m->embedder;
    if (m->outline.scores && wanted)
        return ead_refuse(err, "pooling", "a reranker takes no pooling; leave out that option");
    if (m->outline.scores && !e->is_faulty)
        e->pooling = EAD_POOL_FIRST;
    if (e->pooling && !ead_is_gguf(m->config))
        EAD_TRY(read_input_rules(e, m->path, err));
    if (e->needs_lower_case && !ead_tokenizer_lowers(m->tokenizer)) {
        ead_error_set(&e->lack, "'do_lower_case' is supported only with a tokenizer that is uncased itself");
        e->pooling = EAD_POOL_UNSET;
    }
    if (m->outline.is_encoder && ead_tokenizer_frame(m->tokenizer).after->count == 0) {
        ead_error_set(&e->lack,
                      "the post_processor of tokenizer.json must put [CLS] and [SEP] around a text");
        e->pooling = EAD_POOL_UNSET;
    }
    return EAD_OK;
}

ead_status ead_embedder_settle(ead_model *m, ead_pooling wanted, ead_error *err) {
    const ead_embedder *e = &m->embedder;
    EAD_TRY(settle_pooling(m, wanted, err));
    if (!e->pooling && (wanted || !m->outline.has_logits)) {
        ead_error_set(err, "%s", e->lack.message);
        ead_error_prefix(err, "%s", m->path);
        return EAD_ERR_UNSUPPORTED;
    }
    m->info.tasks = m->outline.has_logits ? 1u << EAD_GENERATE : 0;
    if (e->pooling) {
        m->info.tasks |= 1u << (m->outline.scores ? EAD_RERANK : EAD_EMBED);
        m->info.pooling = e->pooling;
        m->info.dimensions =
            e->usual_width ? ead_min(e->usual_width, m->outline.head_width) : m->outline.head_width;
    }
    return EAD_OK;
}

void ead_embedder_free(ead_embedder *embedder) {
    json_decref(embedder->prompts);
}
