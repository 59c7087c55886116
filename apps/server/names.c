/* Decides whether a request's `model` means the model that is served. */
#include <stdio.h>
#include <strings.h>

#include "exchange.h"

static bool same_name(ead_str a, ead_str b) {
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

static ead_str last_component(ead_str path) {
    while (path.size > 1 && path.data[path.size - 1] == '/')
        path.size--;
    const char *slash = memrchr(path.data, '/', path.size);
    return slash ? (ead_str){slash + 1, path.size - (size_t)(slash + 1 - path.data)} : path;
}

/* The org/repo of org/repo:quant. */
static ead_str repository(const char *name) {
    return (ead_str){name, strcspn(name, ":")};
}

/* A folder in the hub's cache lies under models--org--repo. */
static bool is_cached_as(const char *path, ead_str name) {
    const ead_str repo = last_component(name);
    if (repo.size + 1 >= name.size || name.size > 200)
        return false;
    char folder[256];
    snprintf(folder, sizeof folder, "/models--%.*s--%.*s/", (int)(name.size - repo.size - 1), name.data,
             (int)repo.size, repo.data);
    return strcasestr(path, folder) != NULL;
}

bool is_our_model(const server *s, const char *name) {
    const char *source = s->options.source, *path = s->info.path;
    if (strcasecmp(name, s->options.name) == 0 || strcasecmp(name, source) == 0)
        return true;
    const ead_str repo = repository(name), file = last_component(ead_str_of(path));
    const char *quant = name[repo.size] ? name + repo.size + 1 : "";
    if (same_name(ead_str_of(name), file))
        return true;
    if (!strcasestr(file.data, quant))
        return false;
    /* A local copy has lost its organisation. */
    const bool is_local = !strstr(path, "/models--");
    return same_name(repo, repository(source)) || is_cached_as(path, repo) ||
           (is_local && same_name(last_component(repo), file));
}

static bool is_hub_name_or_file(ead_str name) {
    return memchr(name.data, '/', name.size) || ead_str_ends(name, ".gguf") ||
           ead_str_ends(name, ".safetensors");
}

bool has_adapter(const server *s, const char *name) {
    ead_adapter_info adapter;
    for (size_t i = 0; ead_model_get_adapter(s->model, i, &adapter); i++)
        if (strcmp(adapter.name, name) == 0)
            return true;
    return false;
}

static bool offers_a_choice(const server *s) {
    return s->options.trainer_dir ||
           ead_model_get_adapter(s->model, s->options.adapter != NULL, &(ead_adapter_info){0});
}

bool refuse_model(exchange *x, const char *name) {
    fail(x, 404, "model_not_found", "the model '%.200s' is not served here; this server's %smodel is '%s'%s",
         name, offers_a_choice(x->server) ? "" : "one ", x->server->options.name,
         offers_a_choice(x->server) ? ", and /v1/models lists its adapters" : "");
    snprintf(x->param, sizeof x->param, "model");
    return false;
}

/* Clients must name some model, so a word such as "default" or "gpt-4o" passes. But where there can be
 * adapters, it may be a misspelt or unloaded one, and the base must not answer for that. */
bool check_model(exchange *x, const json_t *body) {
    const ead_str name = ead_json_str(ead_json_member(body, "model"));
    if (name.size && has_adapter(x->server, name.data)) {
        snprintf(x->adapter, sizeof x->adapter, "%s", name.data);
        return true;
    }
    if (name.size == 0 || is_our_model(x->server, name.data))
        return true;
    return (!is_hub_name_or_file(name) && !offers_a_choice(x->server)) || refuse_model(x, name.data);
}

ead_str model_name(const exchange *x) {
    return ead_str_of(x->adapter[0] ? x->adapter : x->server->options.name);
}

system_fingerprint system_fingerprint_of(const char *weights) {
    system_fingerprint out;
    snprintf(out.text, sizeof out.text, "%s-numerics%d", weights, EAD_NUMERICS);
    return out;
}
