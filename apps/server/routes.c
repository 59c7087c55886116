/* The table of routes, and those that answer at once. */
#include <string.h>
#include <time.h>

#include "base/chat_fields.h"
#include "fields.h"
#include "prompts.h"
#include "protocol.h"

static bool answer(exchange *x, json_t *value) {
    x->answer = ead_json_dump(value);
    json_decref(value);
    return x->answer || no_memory(x);
}

static bool health(exchange *x, json_t *body) {
    (void)body;
    return answer(x, json_pack("{s:s}", "status", "ok"));
}

static bool show_metrics(exchange *x, json_t *body) {
    (void)body;
    const ead_engine_info engine = ead_engine_get_info(x->server->engine);
    return (x->page = metrics_page(&x->server->metrics, &engine, x->server->connections)) || no_memory(x);
}

static json_t *model_json(const server *s) {
    const ead_engine_info engine = ead_engine_get_info(s->engine);
    json_t *capabilities = json_object();
    for (ead_capability c = 0; ead_capability_name(c); c++)
        ead_json_put(&capabilities, ead_capability_name(c), json_boolean(engine.capabilities >> c & 1));
    return json_pack("{s:o, s:s, s:I, s:s, s:I, s:s, s:o}", "id", json_string_nocheck(s->options.name),
                     "object", "model", "created", (json_int_t)s->started, "owned_by", "eadem",
                     "max_model_len", (json_int_t)engine.context, "system_fingerprint", s->fingerprint,
                     "capabilities", capabilities);
}

static json_t *anthropic_model_json(const server *s) {
    const time_t started = (time_t)s->started;
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&started, &(struct tm){0}));
    return json_pack("{s:o, s:s, s:o, s:s, s:s, s:I}", "id", json_string_nocheck(s->options.name), "type",
                     "model", "display_name", json_string_nocheck(s->options.name), "created_at", date,
                     "lifecycle", "active", "max_input_tokens",
                     (json_int_t)ead_engine_get_info(s->engine).context);
}

static bool list_models(exchange *x, json_t *body) {
    (void)body;
    if (x->speaks_anthropic)
        return answer(x,
                      json_pack("{s:[o], s:b}", "data", anthropic_model_json(x->server), "has_more", false));
    return answer(x, json_pack("{s:s, s:[o]}", "object", "list", "data", model_json(x->server)));
}

static bool show_model(exchange *x, json_t *body) {
    (void)body;
    if (!is_our_model(x->server, x->operand))
        return refuse_model(x, x->operand);
    return answer(x, x->speaks_anthropic ? anthropic_model_json(x->server) : model_json(x->server));
}

/* ---- The tokenizer, under the names of both vLLM and llama-server ---- */

/* The template decides on BOS, and a special token that is typed in a message stays text. */
static bool tokenize_messages(exchange *x, json_t *body, ead_tokens *out) {
    static const char *const lacking[] = {"add_special_tokens", "add_special", "parse_special"};
    const char *known[32] = {"model", "prompt",   "content",  "messages", "tools",
                             "seed",  lacking[0], lacking[1], lacking[2]};
    const char **rest = known;
    while (*rest)
        rest++;
    for (size_t i = 0; ead_chat_field_name(i); i++)
        rest[i] = ead_chat_field_name(i);
    ignore_others(x, NULL, body, known);
    for (size_t i = 0; i < sizeof lacking / sizeof *lacking; i++)
        if (ead_json_member(body, lacking[i]) && !json_is_false(ead_json_member(body, lacking[i])))
            return invalid(x, lacking[i], "with 'messages', '%s' can only be false", lacking[i]);
    ead_settings settings = ead_request_defaults().settings;
    if (names_seed(body))
        settings.rule.seed = 0; /* which fixes the date, as it does in a chat */
    return read_chat(x, body, ead_json_member(body, "tools"), &settings, out);
}

static bool tokenize_text(exchange *x, json_t *body, const char *name, ead_tokens *out) {
    ignore_others(x, NULL, body,
                  (const char *[]){"model", "prompt", "content", "messages", "add_special_tokens",
                                   "add_special", "parse_special", NULL});
    if (!ead_json_is_text(ead_json_member(body, name)))
        return invalid(x, name, "'%s' must be a string", name);
    if (ead_json_member(body, "parse_special") && !json_is_true(ead_json_member(body, "parse_special")))
        return invalid(x, "parse_special", "'parse_special' can only be true");
    const json_t *one = ead_json_member(body, "add_special"),
                 *other = ead_json_member(body, "add_special_tokens");
    if (one && other && !json_equal(one, other))
        return invalid(x, "add_special", "'add_special_tokens' and 'add_special' disagree; give only one");
    bool add_bos = strcmp(name, "prompt") == 0; /* the default of the server whose name it is */
    return read_flag(x, body, one ? "add_special" : "add_special_tokens", &add_bos) &&
           read_tokens(x, ead_json_member(body, name), name, add_bos, out);
}

static bool read_tokenized(exchange *x, json_t *body, ead_tokens *out) {
    if (!!ead_json_member(body, "prompt") + !!ead_json_member(body, "content") +
            !!ead_json_member(body, "messages") !=
        1)
        return invalid(x, "prompt", "give one of 'prompt', 'content' and 'messages'");
    if (ead_json_member(body, "messages"))
        return tokenize_messages(x, body, out);
    return tokenize_text(x, body, ead_json_member(body, "prompt") ? "prompt" : "content", out);
}

static bool tokenize(exchange *x, json_t *body) {
    ead_tokens t = {0};
    ead_buffer out = {0};
    const bool ok = read_tokenized(x, body, &t);
    if (ok) {
        write_ids(&out, "{\"tokens\":", t.ids, t.count);
        ead_buffer_printf(&out, ",\"count\":%zu,\"max_model_len\":%zu}", t.count,
                          ead_engine_get_info(x->server->engine).context);
    }
    ead_free(t.ids);
    return ok && set_answer(x, &out);
}

/* An id of a few digits can stand for hundreds of bytes. */
static bool check_text_size(exchange *x, ead_tokens t) {
    const size_t most = x->server->options.max_body;
    size_t total = 0;
    for (size_t i = 0, size; i < t.count; i++) {
        ead_token_bytes(x->server->model, t.ids[i], &size);
        total += size;
    }
    return total <= most ||
           invalid(x, "tokens", "their text is larger than %zu MiB; the server's --max-body-mb raises that",
                   most >> 20);
}

static bool detokenize(exchange *x, json_t *body) {
    ignore_others(x, NULL, body, (const char *[]){"model", "tokens", NULL});
    if (!json_is_array(ead_json_member(body, "tokens")))
        return invalid(x, "tokens", "'tokens' must be an array of token ids");
    ead_tokens t = {0};
    ead_error err;
    char *text = NULL;
    size_t size = 0;
    const bool ok =
        read_tokens(x, ead_json_member(body, "tokens"), "tokens", false, &t) && check_text_size(x, t) &&
        succeeded(x, ead_detokenize(x->server->model, t.ids, t.count, &text, &size, &err), &err, "tokens") &&
        answer(x, json_pack("{s:s%, s:s%}", "prompt", text, size, "content", text, size));
    ead_free(text);
    ead_free(t.ids);
    return ok;
}

static json_t *special_json(const server *s, int32_t id) {
    size_t size;
    const char *bytes = ead_token_bytes(s->model, id, &size);
    return bytes ? json_stringn_nocheck(bytes, size) : json_null();
}

static bool tokenizer_info(exchange *x, json_t *body) {
    (void)body;
    const server *s = x->server;
    json_t *end_ids = json_array();
    for (size_t i = 0; i < s->info.n_end_ids; i++)
        ead_json_append(&end_ids, json_integer(s->info.end_ids[i]));
    return answer(x, json_pack("{s:o, s:o, s:n, s:s?, s:I, s:o}", "bos_token", special_json(s, s->info.bos),
                               "eos_token", special_json(s, s->info.eos), "pad_token", "chat_template",
                               s->info.chat_template, "vocab_size", (json_int_t)s->info.vocab,
                               "end_token_ids", end_ids));
}

static const route routes[] = {
    {"POST", "/chat/completions", start_chat, NULL},
    {"POST", "/completions", start_completion, NULL},
    {"POST", "/responses", start_response, NULL},
    {"POST", "/responses/input_tokens", count_response_tokens, NULL},
    {"POST", "/responses/", refuse_response_route, NULL},
    {"GET", "/responses/", show_response, NULL},
    {"DELETE", "/responses/", delete_response, NULL},
    {"POST", "/messages", start_message, message_error},
    {"POST", "/messages/count_tokens", count_message_tokens, message_error},
    {"POST", "/embeddings", start_embeddings, NULL},
    {"POST", "/rerank", start_rerank, NULL},
    {"POST", "/v2/rerank", start_rerank, NULL},
    {"POST", "/tokenize", tokenize, NULL},
    {"POST", "/detokenize", detokenize, NULL},
    {"GET", "/tokenizer_info", tokenizer_info, NULL},
    {"GET", "/models", list_models, NULL},
    {"GET", "/models/", show_model, NULL},
    {"GET", "/metrics", show_metrics, NULL},
    {"GET", "/health", health, NULL},
};

/* Anthropic's clients add /v1 themselves, also to a base URL that has it. */
const route *find_route(const char *method, const char *path, const char **operand) {
    while (strncmp(path, "/v1/", 4) == 0)
        path += 3;
    const route *found = NULL;
    for (const route *r = routes; r < routes + EAD_COUNT(routes); r++) {
        const size_t size = strlen(r->path);
        if (strncmp(path, r->path, size) != 0 ||
            (path[size] && r->path[size - 1] != '/' && strcmp(path + size, "/") != 0))
            continue;
        if (!found || (strcmp(found->method, method) != 0 && strcmp(r->method, method) == 0)) {
            found = r;
            *operand = path + size;
        }
    }
    return found;
}
