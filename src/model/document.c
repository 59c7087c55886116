/* From a text to embed, or a query and a text to score, to the ids that the model is to read. */
#include <stdio.h>

#include "base/json.h"
#include "model/model.h"

static ead_status refuse_prompt(const ead_embedder *e, const char *wanted, ead_error *err) {
    char known[160] = "";
    const char *name;
    json_t *prompt;
    json_object_foreach (e->prompts, name, prompt)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s'%s'", known[0] ? ", " : "", name);
    return ead_refuse(err, "prompt_name", "the model has no prompt named '%.64s'; it has %s", wanted,
                      known[0] ? known : "none");
}

/* As in sentence-transformers, every model answers to "query" and "document", if only with nothing. */
static ead_status find_prompt(const ead_embedder *e, const char *name, ead_str *out, ead_error *err) {
    const json_t *prompt = name ? json_object_get(e->prompts, name) : e->default_prompt;
    const bool is_document = name && strcmp(name, "document") == 0;
    if (is_document && json_string_length(prompt) == 0)
        prompt = json_object_get(e->prompts, "passage");
    if (name && !prompt && !is_document && strcmp(name, "query") != 0)
        return refuse_prompt(e, name, err);
    *out = ead_json_str(prompt);
    return EAD_OK;
}

/* Only the publisher's prompt may spell a special token. */
static ead_status encode(const ead_model *model, ead_str prompt, ead_text text, ead_id_list *ids,
                         ead_error *err) {
    ead_buffer whole = {0};
    ead_buffer_add(&whole, prompt.data, prompt.size);
    ead_buffer_add(&whole, text.data, text.size);
    const ead_span own = {prompt.size, whole.size};
    const ead_encode_options options = {.plain = &own, .n_plain = text.size > 0};
    const ead_status status =
        whole.failed ? ead_fail_nomem(err)
                     : ead_tokenizer_encode(model->tokenizer, ead_buffer_view(&whole), &options, ids, err);
    ead_buffer_free(&whole);
    return status;
}

static void shorten(ead_id_list *ids, size_t most, bool cuts_start) {
    if (ids->count <= most)
        return;
    if (cuts_start)
        memmove(ids->data, ids->data + ids->count - most, most * sizeof *ids->data);
    ids->count = most;
}

/* The longer text is cut first. If both must be, the one that was longer keeps the odd token. */
static void cut_to_fit(ead_id_list *first, ead_id_list *second, size_t room, bool cuts_start) {
    ead_id_list *shorter = first->count > second->count ? second : first;
    ead_id_list *longer = shorter == first ? second : first;
    shorten(shorter, room / 2, cuts_start);
    shorten(longer, room - shorter->count, cuts_start);
}

static ead_status join(const ead_id_list *const *parts, size_t n_parts, ead_tokens *out, ead_error *err) {
    size_t count = 0;
    for (size_t i = 0; i < n_parts; i++)
        count += parts[i]->count;
    if (!(out->ids = malloc((count + 1) * sizeof *out->ids)))
        return ead_fail_nomem(err);
    for (size_t i = 0; i < n_parts; i++)
        for (size_t k = 0; k < parts[i]->count; k++)
            out->ids[out->count++] = parts[i]->data[k];
    return EAD_OK;
}

static ead_status assemble(const ead_model *model, const ead_document *d, ead_id_list *first,
                           ead_id_list *second, ead_tokens *out, ead_error *err) {
    const bool is_pair = d->query.data != NULL;
    const ead_frame frame = ead_tokenizer_frame(model->tokenizer);
    const size_t fixed = frame.before->count + (is_pair ? 2 : 1) * frame.after->count;
    if (d->most_tokens && d->most_tokens <= fixed)
        return ead_refuse(err, "most_tokens", "%zu tokens leave no room for the text", d->most_tokens);
    ead_str prompt = {0};
    EAD_TRY(find_prompt(&model->embedder, d->prompt_name, &prompt, err));
    EAD_TRY(encode(model, prompt, is_pair ? d->query : d->text, first, err));
    if (is_pair)
        EAD_TRY(encode(model, ead_str_of(""), d->text, second, err));
    if (d->most_tokens && first->count + second->count > d->most_tokens - fixed)
        cut_to_fit(first, second, d->most_tokens - fixed, model->embedder.cuts_start);
    const ead_id_list *const parts[] = {frame.before, first, frame.after, second, frame.after};
    return join(parts, is_pair ? 5 : 3, out, err);
}

ead_status ead_tokenize_document(const ead_model *model, const ead_document *document, ead_tokens *out,
                                 ead_error *err) {
    *out = (ead_tokens){0};
    EAD_TRY(EAD_CHECK_RESERVED(document, "ead_document", err));
    if (!model->current)
        return ead_fail(err, EAD_ERR_ARG,
                        "the model was loaded without its weights, and so without its prompts");
    ead_id_list first = {0}, second = {0};
    const ead_status status = assemble(model, document, &first, &second, out, err);
    free(first.data);
    free(second.data);
    return status;
}
