/* OpenAI's embeddings, and reranking as Cohere, Jina and vLLM have it. Each text is one prompt of the job. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/base64.h"
#include "base/json_write.h"
#include "job.h"
#include "prompts.h"

enum {
    TEXTS_PER_PLACE = 16, /* in the queue, since a text is far less work than a choice */
    MOST_NUMBERS = 1 << 24,
    QUERY_BODIES = 4 /* a query is read again for each document, up to so many times the largest body */
};

/* What a job keeps of its request. */
typedef struct {
    bool in_base64;
    size_t top_n;
} wishes;

/* ---- Requests ---- */

static bool read_document(exchange *x, const json_t *body, ead_document *out) {
    static const char *const lacking[] = {"truncate_prompt_tokens", "max_tokens_per_doc",
                                          "max_chunks_per_doc"};
    for (size_t i = 0; i < EAD_COUNT(lacking); i++)
        if (ead_json_member(body, lacking[i]))
            return unsupported(x, lacking[i],
                               "'%s' is not supported; with \"truncate\": true, a text is cut to the context",
                               lacking[i]);
    const json_t *name = ead_json_member(body, "prompt_name"), *type = ead_json_member(body, "input_type");
    if ((name && !ead_json_c_string(name)) || (type && !ead_json_c_string(type)) || (name && type))
        return invalid(x, name ? "prompt_name" : "input_type",
                       "give a string as either 'prompt_name' or 'input_type'");
    out->prompt_name = ead_json_c_string(name ? name : type);
    if (ead_json_is_word(type, "search_query")) /* Cohere's names, and NVIDIA's */
        out->prompt_name = "query";
    if (ead_json_is_word(type, "search_document") || ead_json_is_word(type, "passage"))
        out->prompt_name = "document";
    if (type && strcmp(out->prompt_name, "query") != 0 && strcmp(out->prompt_name, "document") != 0)
        return invalid(x, "input_type",
                       "'input_type' must be \"query\" or \"document\"; for another of the model's prompts, "
                       "use 'prompt_name'");
    bool cuts = false;
    if (!read_flag(x, body, "truncate", &cuts))
        return false;
    out->most_tokens = cuts ? ead_engine_get_info(x->server->engine).context : 0;
    return true;
}

/* An empty prompt is refused too, but only after the task. */
static bool check_task(const job *j) {
    ead_error err;
    const ead_status status = ead_request_check(j->x->server->engine, &j->order.request, &err);
    return status != EAD_ERR_UNSUPPORTED || unsupported(j->x, "model", "%s", err.message);
}

static bool begin(job *j, const json_t *body, ead_task task, const char *list, size_t count,
                  ead_document *document) {
    exchange *x = j->x;
    ead_request *r = &j->order.request;
    bool normalises = false;
    *r = ead_request_defaults();
    r->task = task;
    j->list = list;
    if (!(j->state = calloc(1, sizeof(wishes))))
        return no_memory(x);
    if (!check_task(j) || !read_salt(x, body, &j->order) || !read_flag(x, body, "normalize", &normalises) ||
        !read_document(x, body, document))
        return false;
    if (ead_json_member(body, "normalize"))
        r->finishing = normalises ? EAD_NORMALISED : EAD_UNNORMALISED;
    const size_t most =
        ead_min(TEXTS_PER_PLACE * x->server->options.max_queue, MOST_NUMBERS / x->server->info.dimensions);
    if (count == 0 || count > most)
        return invalid(x, list, "'%s' must hold from 1 to %zu texts", list, most);
    return job_reserve(j, count, ead_div_up(count, TEXTS_PER_PLACE));
}

static ead_text text_of(const json_t *string) {
    return (ead_text){json_string_value(string), json_string_length(string)};
}

static bool read_text(job *j, size_t i, ead_document document, const json_t *text) {
    if (!ead_json_is_text(text))
        return invalid(j->x, j->list, "%s[%zu] must be a string", j->list, i);
    document.text = text_of(text);
    ead_error err;
    return succeeded(j->x, ead_tokenize_document(j->x->server->model, &document, &j->prompts[i].tokens, &err),
                     &err, j->list);
}

/* Whether the tokens start with some first part of an empty text's, and end with the rest. */
static bool has_frame(ead_tokens t, ead_tokens empty) {
    if (t.count < empty.count)
        return false;
    size_t i = 0;
    while (i < empty.count && t.ids[i] == empty.ids[i])
        i++;
    while (i < empty.count && t.ids[t.count - empty.count + i] == empty.ids[i])
        i++;
    return i == empty.count;
}

/* LangChain sends the ids of OpenAI's tokenizer unless it is told not to, and they would embed as nonsense.
 * So ids must have what this tokenizer puts around every text. */
static bool read_ids(job *j, size_t i, const json_t *ids) {
    exchange *x = j->x;
    ead_tokens *tokens = &j->prompts[i].tokens, empty;
    ead_error err;
    if (!succeeded(x, ead_tokenize(x->server->model, "", 0, true, &empty, &err), &err, NULL))
        return false;
    const bool is_read = read_tokens(x, ids, j->list, false, tokens);
    const bool is_framed = is_read && has_frame(*tokens, empty);
    ead_free(empty.ids);
    if (is_framed || x->status >= 500)
        return is_framed;
    return invalid(x, j->list,
                   "%s[%zu] does not hold ids as this model's tokenizer gives them; send text, for which "
                   "LangChain needs check_embedding_ctx_length=False",
                   j->list, i);
}

/* Each text is checked as it is read, so that no more is spent on a request that will be refused. */
static bool check_text(job *j, size_t i) {
    if (job_check(j, i))
        return true;
    exchange *x = j->x;
    if (x->code && strcmp(x->code, "context_length_exceeded") == 0)
        snprintf(x->message + strlen(x->message), sizeof x->message - strlen(x->message),
                 "; split the text, or send \"truncate\": true");
    return false;
}

static bool read_embeddings(job *j, json_t *body) {
    exchange *x = j->x;
    ignore_others(x, NULL, body,
                  (const char *[]){"model", "input", "encoding_format", "dimensions", "normalize", "truncate",
                                   "prompt_name", "input_type", "cache_salt", "user", NULL});
    const json_t *input = ead_json_member(body, "input"), *format = ead_json_member(body, "encoding_format");
    const bool is_one = ead_json_is_text(input) || json_is_number(json_array_get(input, 0));
    ead_document document = {0};
    size_t dimensions = 0;
    if (!begin(j, body, EAD_EMBED, "input", is_one ? 1 : json_array_size(input), &document) ||
        !read_count(x, body, "dimensions", 1, (int)x->server->info.dimensions, &dimensions))
        return false;
    j->order.request.dimensions = dimensions;
    ((wishes *)j->state)->in_base64 = ead_json_is_word(format, "base64");
    if (format && !ead_json_is_word(format, "base64") && !ead_json_is_word(format, "float"))
        return invalid(x, "encoding_format", "'encoding_format' must be \"float\" or \"base64\"");
    for (size_t i = 0; i < j->n_prompts; i++) {
        const json_t *item = is_one ? input : json_array_get(input, i);
        if (json_is_array(item) && (document.prompt_name || document.most_tokens))
            return invalid(x, "input",
                           "ids are embedded as they are, so they take no prompt and are not cut");
        if (!(json_is_array(item) ? read_ids(j, i, item) : read_text(j, i, document, item)) ||
            !check_text(j, i))
            return false;
    }
    return job_submit(j);
}

static bool read_rerank(job *j, json_t *body) {
    exchange *x = j->x;
    ignore_others(x, NULL, body,
                  (const char *[]){"model", "query", "documents", "top_n", "return_documents", "normalize",
                                   "truncate", "prompt_name", "input_type", "cache_salt", "user", NULL});
    const json_t *query = ead_json_member(body, "query"), *documents = ead_json_member(body, "documents");
    ead_document document = {.query = text_of(query)};
    bool returns = false;
    if (!begin(j, body, EAD_RERANK, "documents", json_array_size(documents), &document) ||
        !read_flag(x, body, "return_documents", &returns) ||
        !read_count(x, body, "top_n", 0, INT32_MAX, &((wishes *)j->state)->top_n))
        return false;
    if (!ead_json_is_text(query))
        return invalid(x, "query", "'query' must be a string");
    if (document.query.size * j->n_prompts > QUERY_BODIES * x->server->options.max_body)
        return invalid(x, "query",
                       "the query, once for each document, comes to more than %zu MiB; split the request",
                       QUERY_BODIES * x->server->options.max_body >> 20);
    for (size_t i = 0; i < j->n_prompts; i++) {
        json_t *item = json_array_get(documents, i),
               *text = json_is_object(item) ? ead_json_member(item, "text") : item;
        ignore_others(x, "documents", item, (const char *[]){"text", NULL});
        if (!read_text(j, i, document, text) || !check_text(j, i))
            return false;
        j->prompts[i].echo = returns ? json_incref(text) : NULL;
    }
    return job_submit(j);
}

/* ---- Replies ---- */

static void close_list(ead_buffer *out, const job *j) {
    write_string(out, "],\"model\":", model_name(j->x));
    ead_buffer_printf(
        out, ",\"system_fingerprint\":\"%s\",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}",
        system_fingerprint_of(ead_reply_fingerprint(j->prompts->reply)).text, j->usage.prompt,
        j->usage.prompt);
}

static void write_embeddings(ead_buffer *out, job *j) {
    const bool in_base64 = ((const wishes *)j->state)->in_base64;
    ead_buffer_add_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < j->n_prompts; i++) {
        size_t count;
        const float *values = ead_reply_embedding(j->prompts[i].reply, &count);
        ead_buffer_printf(out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":%c", comma(i), i,
                          in_base64 ? '"' : '[');
        if (in_base64)
            ead_base64_write(out, values, count * sizeof *values);
        for (size_t k = 0; !in_base64 && k < count;
             k++) /* a search for fewer digits would outlast the model */
            ead_buffer_printf(out, "%s%.*g", comma(k), FLT_DECIMAL_DIG, values[k]);
        ead_buffer_add_text(out, in_base64 ? "\"}" : "]}");
    }
    close_list(out, j);
}

typedef struct {
    float score;
    size_t index;
} ranked;

/* The best first, and of equals the earlier. */
static int compare_ranks(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : (a->index > b->index) - (a->index < b->index);
}

static void write_ranking(ead_buffer *out, job *j) {
    const size_t top_n = ((const wishes *)j->state)->top_n;
    ranked *ranks = calloc(j->n_prompts, sizeof *ranks);
    if (!ranks) {
        out->failed = true;
        return;
    }
    for (size_t i = 0, count; i < j->n_prompts; i++)
        ranks[i] = (ranked){.score = *ead_reply_embedding(j->prompts[i].reply, &count), .index = i};
    qsort(ranks, j->n_prompts, sizeof *ranks, compare_ranks);
    ead_buffer_printf(out, "{\"id\":\"%s\",\"object\":\"list\",\"results\":[", j->id);
    for (size_t i = 0; i < j->n_prompts && (i < top_n || top_n == 0); i++) {
        json_t *text = j->prompts[ranks[i].index].echo;
        ead_buffer_printf(out, "%s{\"index\":%zu,\"relevance_score\":", comma(i), ranks[i].index);
        ead_json_write_float(out, ranks[i].score);
        if (text)
            write_value(out, ",\"document\":", json_pack("{s:O}", "text", text));
        ead_buffer_add_byte(out, '}');
    }
    close_list(out, j);
    free(ranks);
}

bool start_embeddings(exchange *x, json_t *body) {
    static const protocol embeddings = {.write_whole = write_embeddings, .free_state = free};
    job *j = job_create(x, &embeddings, "");
    return job_hand_over(j, j && read_embeddings(j, body));
}

bool start_rerank(exchange *x, json_t *body) {
    static const protocol rerank = {.write_whole = write_ranking, .free_state = free};
    job *j = job_create(x, &rerank, "rerank-");
    return job_hand_over(j, j && read_rerank(j, body));
}
