/* PEFT's adapter_config.json. It has a key for each variant of LoRA, and gains more with each release, so a
 * key that is set and not known to be harmless is refused. */
#include <math.h>
#include <regex.h>

#include "base/json.h"
#include "model/adapter_load.h"

static bool is_set(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 || json_array_size(value) ||
           json_object_size(value) || (json_string_length(value) && !ead_json_is_word(value, "none"));
}

/* These are read, or concern only training, or choose modules, which the tensors show. */
static bool is_harmless(const char *key) {
    static const char *const keys[] = {
        "peft_type",
        "r",
        "lora_alpha",
        "use_rslora",
        "rank_pattern",
        "alpha_pattern",
        "init_lora_weights",
        "task_type",
        "auto_mapping",
        "peft_version",
        "base_model_name_or_path",
        "revision",
        "inference_mode",
        "lora_dropout",
        "fan_in_fan_out",
        "megatron_core",
        "qalora_group_size",
        "eva_config",
        "runtime_config",
        "ensure_weight_tying",
        "target_modules",
        "exclude_modules",
        "layers_to_transform",
        "layers_pattern",
    };
    return ead_is_listed(ead_str_of(key), keys, EAD_COUNT(keys));
}

/* PiSSA and others like it take their first values out of the base's weights. */
static ead_status check_initialisation(const json_t *how, ead_error *err) {
    static const char *const plain[] = {"gaussian", "eva", "orthogonal"};
    if (!ead_json_is_text(how) || ead_is_listed(ead_json_str(how), plain, EAD_COUNT(plain)))
        return EAD_OK;
    return ead_fail(err, EAD_ERR_UNSUPPORTED,
                    "'init_lora_weights' is '%.*s', which may have changed the base's weights; have PEFT "
                    "convert it to plain LoRA, or merge it",
                    EAD_STR_ARG(ead_json_str(how)));
}

ead_status ead_lora_config_check(const json_t *config, ead_error *err) {
    const json_t *type = json_object_get(config, "peft_type");
    if (!ead_json_is_text(type))
        return ead_fail(err, EAD_ERR_FORMAT, "'peft_type' is missing; is it an adapter that PEFT saved?");
    if (!ead_json_is_word(type, "LORA"))
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "'peft_type' is '%.*s', but only LORA is supported",
                        EAD_STR_ARG(ead_json_str(type)));
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config, key, value)
        if (is_set(value) && !is_harmless(key))
            return ead_fail(err, EAD_ERR_UNSUPPORTED,
                            "'%.64s' is set, but only plain LoRA is supported; merge the adapter into the "
                            "model instead",
                            key);
    const json_t *stabilised = ead_json_member(config, "use_rslora");
    if (stabilised && !json_is_boolean(stabilised))
        return ead_fail(err, EAD_ERR_FORMAT, "'use_rslora' must be true or false");
    return check_initialisation(json_object_get(config, "init_lora_weights"), err);
}

/* A key is a regular expression for the end of a module's name, from its start or from a dot. Python's
 * classes and groups, such as \d, would mean something else here. */
static ead_status matches(const char *key, const char *module, bool *out, ead_error *err) {
    bool is_portable = !strstr(key, "(?") && strlen(key) < EAD_MAX_NAME;
    for (const char *escape = strchr(key, '\\'); escape; escape = strchr(escape + 1, '\\'))
        is_portable &= escape[1] == '.';
    char pattern[EAD_MAX_NAME + 16];
    snprintf(pattern, sizeof pattern, "(^|\\.)(%s)$", key);
    regex_t compiled;
    int code =
        is_portable && !strchr(key, '{') ? regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) : REG_BADPAT;
    if (code == 0) {
        code = regexec(&compiled, module, 0, NULL, 0);
        regfree(&compiled);
    }
    *out = code == 0;
    if (code == REG_ESPACE)
        return ead_fail_nomem(err);
    return code == 0 || code == REG_NOMATCH
               ? EAD_OK
               : ead_fail(err, EAD_ERR_UNSUPPORTED, "the pattern '%.96s' is not supported; name the modules",
                          key);
}

/* The value of the first of the patterns that matches, or else the general one. */
static ead_status read_for_module(const json_t *config, const char *general, const char *patterns,
                                  const char *module, double *out, ead_error *err) {
    const json_t *found = json_object_get(config, general);
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(config, patterns), key, value) {
        bool applies;
        EAD_TRY(matches(key, module, &applies, err));
        if (applies) {
            found = value;
            break;
        }
    }
    *out = json_number_value(found);
    if (!json_is_number(found) || !(fabs(*out) < 0x1p32))
        return ead_fail(err, EAD_ERR_FORMAT, "its configuration gives no valid '%s' for %s", general, module);
    return EAD_OK;
}

ead_status ead_lora_scaling(const json_t *config, const char *module, size_t rank, double *out,
                            ead_error *err) {
    double stated, alpha;
    EAD_TRY(read_for_module(config, "r", "rank_pattern", module, &stated, err));
    EAD_TRY(read_for_module(config, "lora_alpha", "alpha_pattern", module, &alpha, err));
    if (stated != (double)rank)
        return ead_fail(err, EAD_ERR_FORMAT, "%s has the rank %zu, but the configuration says %g", module,
                        rank, stated);
    *out = alpha / (json_is_true(json_object_get(config, "use_rslora")) ? sqrt(stated) : stated);
    return EAD_OK;
}
