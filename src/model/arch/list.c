/* The list of architectures. */
#include <stdio.h>

#include "model/arch/arch.h"

#define ARCHITECTURES(X) \
    X(bert)              \
    X(deepseek_v3)       \
    X(deepseek_v4)       \
    X(gemma3)            \
    X(gemma4)            \
    X(gemma4_unified)    \
    X(glm4_moe_lite)     \
    X(gpt2)              \
    X(gpt_oss)           \
    X(granite)           \
    X(granitemoe)        \
    X(llama)             \
    X(ministral3)        \
    X(mistral)           \
    X(mixtral)           \
    X(phi3)              \
    X(qwen2)             \
    X(qwen2_moe)         \
    X(qwen3)             \
    X(qwen3_5)           \
    X(qwen3_5_moe)       \
    X(qwen3_moe)         \
    X(smollm3)           \
    /* end */

#define DECLARE(name) extern const ead_architecture ead_arch_##name;
#define LIST(name) &ead_arch_##name,

ARCHITECTURES(DECLARE)

static const ead_architecture *const architectures[] = {ARCHITECTURES(LIST)};

ead_str ead_unwrap_type(ead_str type, ead_str stated) {
    static const struct {
        const char *name, *usual;
        bool takes_any;
    } wrappers[] = {
        {.name = "gemma3", .usual = "gemma3_text"},
        {.name = "gemma4", .usual = "gemma4_text"},
        {.name = "gemma4_unified", .usual = "gemma4_unified_text"},
        {.name = "mistral3", .usual = "mistral", .takes_any = true},
        {.name = "qwen3_5", .usual = "qwen3_5_text"},
        {.name = "qwen3_5_moe", .usual = "qwen3_5_moe_text"},
    };
    for (size_t i = 0; i < EAD_COUNT(wrappers); i++)
        if (ead_str_is(type, wrappers[i].name))
            return wrappers[i].takes_any && stated.size ? stated : ead_str_of(wrappers[i].usual);
    return type;
}

ead_status ead_architecture_find(ead_str name, bool gguf, const ead_architecture **out, ead_error *err) {
    char known[384] = "";
    for (size_t i = 0; i < EAD_COUNT(architectures); i++) {
        const ead_architecture *arch = architectures[i];
        const char *own = gguf ? arch->gguf_name : arch->name;
        if (own && ead_str_is(name, own)) {
            *out = arch;
            return EAD_OK;
        }
        const size_t used = strlen(known);
        if (own)
            snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", own);
    }
    return ead_fail(err, EAD_ERR_UNSUPPORTED, "the architecture '%.*s' is not supported; use one of %s",
                    EAD_STR_ARG(name), known);
}
