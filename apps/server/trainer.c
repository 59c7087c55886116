#include "trainer.h"

#include <dirent.h>
#include <errno.h>

#include "fields.h"

enum { MOST_ADAPTERS = 256 };

/* ---- The folder ---- */

ead_status open_trainer_dir(server *s, ead_error *err) {
    const char *given = s->options.trainer_dir;
    ead_path_kind kind;
    if (!given)
        return EAD_OK;
    if (!realpath(given, s->trainer_dir))
        return ead_fail_errno(err, errno, given);
    EAD_TRY(ead_path_find(s->trainer_dir, &kind, err));
    return kind == EAD_PATH_FOLDER
               ? EAD_OK
               : ead_fail(err, EAD_ERR_ARG, "--trainer-dir %.300s is not a folder", given);
}

static bool resolves_inside(const server *s, const char *path, char resolved[EAD_PATH_MAX]) {
    const size_t size = strlen(s->trainer_dir);
    return realpath(path, resolved) && strncmp(resolved, s->trainer_dir, size) == 0 &&
           (size == 1 || resolved[size] == '/' || resolved[size] == '\0');
}

/* A checkpoint's files lie directly in its folder, and any may be a link. */
static bool check_links(exchange *x, const char *name, const char *folder) {
    DIR *listing = opendir(folder);
    ead_error err;
    if (!listing)
        return errno == ENOTDIR || succeeded(x, ead_fail_errno(&err, errno, name), &err, name);
    bool inside = true;
    for (const struct dirent *entry; inside && (entry = readdir(listing));) {
        char path[EAD_PATH_MAX], resolved[EAD_PATH_MAX];
        if (strcmp(entry->d_name, "..") == 0 || (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN))
            continue;
        inside = ead_path_join(path, folder, entry->d_name, NULL) == EAD_OK &&
                 resolves_inside(x->server, path, resolved);
        if (!inside)
            invalid(x, name, "in '%s', %.100s is a link to nothing in the server's --trainer-dir", name,
                    entry->d_name);
    }
    closedir(listing);
    return inside;
}

/* A path that is outside and one that does not exist get one answer, so a client learns nothing of other
 * files. */
static bool read_path(exchange *x, const json_t *body, const char *name, char resolved[EAD_PATH_MAX]) {
    const char *given = ead_json_c_string(ead_json_member(body, name));
    if (!given || !given[0])
        return invalid(x, name, "'%s' must be a path", name);
    char path[EAD_PATH_MAX];
    if (strstr(given, "/../") || ead_str_ends(ead_str_of(given), "/..") ||
        ead_path_join(path, given[0] == '/' ? "" : x->server->trainer_dir, given, NULL) != EAD_OK ||
        !resolves_inside(x->server, path, resolved))
        return invalid(x, name, "'%s' names nothing in the server's --trainer-dir", name);
    return check_links(x, name, resolved);
}

/* ---- Adapters ---- */

static bool read_name(exchange *x, const json_t *body, const char **name) {
    *name = ead_json_c_string(ead_json_member(body, "lora_name"));
    const char *own = x->server->options.adapter;
    if (!*name || !(*name)[0])
        return invalid(x, "lora_name", "'lora_name' must be a name");
    if (is_our_model(x->server, *name) || (own && strcmp(own, *name) == 0))
        return invalid(x, "lora_name", "'%.200s' is the name of what the server was started with", *name);
    return true;
}

static bool check_room(exchange *x, const char *name, bool replaces) {
    if (has_adapter(x->server, name))
        return replaces ||
               invalid(x, "lora_name",
                       "the adapter '%.200s' is loaded already; set 'load_inplace' to replace it", name);
    return !ead_model_get_adapter(x->server->model, MOST_ADAPTERS - 1, &(ead_adapter_info){0}) ||
           invalid(x, "lora_name", "the server has its limit of %d adapters; unload one", MOST_ADAPTERS);
}

static bool confirm(exchange *x, const char *name, const char *done) {
    x->has_acted = true;
    ead_buffer text = {0};
    ead_buffer_printf(&text, "Success: LoRA adapter '%s' %s successfully.", name, done);
    if (text.failed)
        ead_buffer_free(&text);
    x->page = text.data;
    return x->page || no_memory(x);
}

bool load_adapter(exchange *x, json_t *body) {
    server *s = x->server;
    ignore_others(x, NULL, body, (const char *[]){"lora_name", "lora_path", "load_inplace", NULL});
    const char *name;
    char path[EAD_PATH_MAX];
    bool replaces = false;
    if (!read_name(x, body, &name) || !read_flag(x, body, "load_inplace", &replaces) ||
        !read_path(x, body, "lora_path", path))
        return false;
    ead_error err;
    pthread_mutex_lock(&s->loading);
    const bool loaded = check_room(x, name, replaces) &&
                        succeeded(x, ead_model_add_adapter_from_path(s->model, name, path, NULL, NULL, &err),
                                  &err, "lora_path");
    pthread_mutex_unlock(&s->loading);
    return loaded && confirm(x, name, "added");
}

bool unload_adapter(exchange *x, json_t *body) {
    ignore_others(x, NULL, body, (const char *[]){"lora_name", "lora_int_id", NULL});
    const char *name;
    if (!read_name(x, body, &name))
        return false;
    ead_error err;
    const ead_status status = ead_model_remove_adapter(x->server->model, name, &err);
    if (status == EAD_ERR_NOT_FOUND)
        return fail(x, 404, "model_not_found", "%s", err.message);
    return succeeded(x, status, &err, "lora_name") && confirm(x, name, "removed");
}

/* ---- Weights ---- */

/* The cache follows the weights, so `flush_cache` has nothing to add. */
bool update_weights(exchange *x, json_t *body) {
    server *s = x->server;
    ignore_others(x, NULL, body, (const char *[]){"model_path", "flush_cache", "abort_all_requests", NULL});
    char path[EAD_PATH_MAX];
    bool aborts = false;
    if (!read_flag(x, body, "abort_all_requests", &aborts) || !read_path(x, body, "model_path", path))
        return false;
    ead_error err;
    pthread_mutex_lock(&s->loading);
    const ead_status status = ead_model_update_from_path(s->model, path, &err);
    const ead_model_info info = ead_model_get_info(s->model);
    pthread_mutex_unlock(&s->loading);
    if (!succeeded(x, status, &err, "model_path"))
        return false;
    x->has_acted = true;
    if (aborts)
        ead_engine_cancel(s->engine);
    return set_json_answer(x, json_pack("{s:b, s:s, s:i, s:s}", "success", true, "message",
                                        "the weights are updated", "num_paused_requests", 0, "fingerprint",
                                        info.fingerprint));
}

json_t *update_error(const exchange *x) {
    json_t *body = error_json(x);
    ead_json_put(&body, "success", json_false());
    ead_json_put(&body, "message", json_string_nocheck(x->message));
    return body;
}

/* Later requests get other salts, and the old pages go as their memory is needed. */
bool reset_prefix_cache(exchange *x, json_t *body) {
    (void)body;
    x->server->cache_resets++;
    x->has_acted = true;
    return set_json_answer(x, json_pack("{s:b}", "success", true));
}

/* ---- What trainers ask before they begin ---- */

bool show_server_info(exchange *x, json_t *body) {
    (void)body;
    const server *s = x->server;
    const char *mode = s->sampling.neutral.processed_logprobs ? "processed_logprobs" : "raw_logprobs";
    json_t *model =
        json_pack("{s:I, s:s, s:b}", "max_model_len", (json_int_t)ead_engine_get_info(s->engine).context,
                  "logprobs_mode", mode, "return_sampling_mask", s->options.sampling_mask);
    return set_json_answer(x, json_pack("{s:{s:o, s:{s:i, s:i}, s:{s:i}}}", "vllm_config", "model_config",
                                        model, "lora_config", "max_lora_rank", EAD_MAX_RANK, "max_loras",
                                        MOST_ADAPTERS, "parallel_config", "data_parallel_size", 1));
}

bool show_version(exchange *x, json_t *body) {
    (void)body;
    return set_json_answer(x, json_pack("{s:s}", "version", ead_version()));
}
