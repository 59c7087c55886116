#include "model/source.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/json_write.h"
#include "hub/hub.h"
#include "model/model.h"

/* A file in the hub's cache is a link to a blob, so only its folder is resolved. */
static void resolve(const char *path, char out[EAD_PATH_MAX]) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const bool is_folder = !name[0] || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
    char given[EAD_PATH_MAX], folder[EAD_PATH_MAX];
    snprintf(given, sizeof given, "%.*s.", (int)(name - path), path);
    if (!realpath(is_folder ? path : given, folder) ||
        ead_path_join(out, folder, is_folder ? "" : name, NULL) != EAD_OK)
        snprintf(out, EAD_PATH_MAX, "%s", path);
    for (size_t size = strlen(out); size > 1 && out[size - 1] == '/'; size--)
        out[size - 1] = '\0';
}

void ead_source_add_place(ead_buffer *out, const char *path) {
    char whole[EAD_PATH_MAX];
    resolve(path, whole);
    ead_hub_origin origin;
    if (ead_hub_origin_of(whole, &origin)) {
        ead_buffer_printf(out, "\"hub\":\"%s\",\"commit\":\"%s\",", origin.name, origin.commit);
        return;
    }
    const char *slash = strrchr(whole, '/');
    ead_buffer_add_text(out, "\"file\":");
    ead_json_write_string(out, ead_str_of(slash ? slash + 1 : whole), false);
    ead_buffer_add_byte(out, ',');
}

ead_status ead_source_describe(const ead_model *m, const char *path, ead_weight_set *set, ead_error *err) {
    static const char *const quants[] = {[EAD_QUANT_Q8_0] = "q8_0", [EAD_QUANT_Q4_0] = "q4_0"};
    const char *template = m->info.chat_template;
    ead_buffer *out = &set->source;
    if (path)
        ead_source_add_place(out, path);
    if (m->quant)
        ead_buffer_printf(out, "\"quant\":\"%s\",", quants[m->quant]);
    if (m->kv == EAD_KV_Q8)
        ead_buffer_add_text(out, "\"kv\":\"q8\",");
    if (template)
        ead_buffer_printf(out, "\"template\":\"%016" PRIx64 "\",",
                          (uint64_t)XXH3_64bits(template, strlen(template)));
    ead_buffer_printf(out, "\"tensors\":\"%016" PRIx64 "\",\"vocabulary\":\"%016" PRIx64 "\"",
                      set->weights.hash, ead_tokenizer_hash(m->tokenizer));
    return out->failed ? ead_fail_nomem(err) : EAD_OK;
}
