#include "text/chat/proof.h"

#include "text/template/text.h"

enum { FIRST_MARK = EAD_MARK_INPUT + 1, MARKS = EAD_LAST_MARK - FIRST_MARK + 1 };

/* A text that must reach the prompt. Past the last mark, the marks repeat, and their texts are counted
 * together. */
typedef struct {
    const ead_chat_message *message;
    const char *name;
    size_t characters;
} claim;

typedef struct {
    ead_label *labels;
    claim *claims;
    size_t count, labels_capacity, claims_capacity;
    bool failed;
    bool prompt_opens_reasoning;
} claim_list;

static size_t count_printing(ead_str text) {
    size_t count = 0;
    for (size_t at = 0; at < text.size;) {
        const unsigned char byte = (unsigned char)text.data[at];
        if (byte < 0x80) {
            count += byte > ' ';
            at++;
        } else {
            count += !ead_tpl_is_space(ead_tpl_next_char(text, &at));
        }
    }
    return count;
}

/* Templates spell the keys of data in many ways, and a part's type not at all, so only values count. */
static size_t count_values(const json_t *value) {
    size_t count = 0;
    const char *key;
    json_t *member;
    if (json_is_object(value)) {
        const bool is_part = ead_json_has_type(value, "text");
        if (is_part && json_object_get(value, "text"))
            return count_values(json_object_get(value, "text"));
        json_object_foreach ((json_t *)value, key, member)
            count += count_values(member);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        count += count_values(json_array_get(value, i));
    if (ead_json_is_text(value))
        return count_printing(ead_json_str(value));
    return count + (json_is_number(value) || json_is_string(value));
}

bool ead_escapes_proof(const json_t *content) {
    return (json_is_object(content) || json_is_array(content)) && count_values(content) == 0;
}

static size_t count_content(const claim_list *list, const json_t *message) {
    const json_t *content = ead_content_of(message);
    const ead_str text = ead_json_str(content);
    const size_t reasoning =
        count_printing((ead_str){text.data, ead_leading_reasoning(message, list->prompt_opens_reasoning)});
    return count_values(content) - reasoning;
}

static void add_claim(claim_list *list, const json_t *node, claim wanted) {
    if (wanted.characters == 0)
        return;
    list->failed |= !EAD_RESERVE(list->labels, list->labels_capacity, list->count + 1) ||
                    !EAD_RESERVE(list->claims, list->claims_capacity, list->count + 1);
    if (list->failed)
        return;
    list->labels[list->count] =
        (ead_label){.node = node, .mark = (ead_mark)(FIRST_MARK + list->count % MARKS)};
    list->claims[list->count++] = wanted;
}

static void claim_all(claim_list *list, const ead_chat_message *message, const json_t *node,
                      const char *name) {
    add_claim(list, node, (claim){.message = message, .name = name, .characters = count_values(node)});
}

/* The rendering itself looks for a text that is continued. */
static void claim_message(claim_list *list, const ead_chat_message *message, bool continued) {
    const json_t *calls = ead_calls_of(message->json);
    if (!continued)
        add_claim(
            list, ead_content_of(message->json),
            (claim){.message = message, .name = "content", .characters = count_content(list, message->json)});
    for (size_t i = 0; i < json_array_size(calls); i++) {
        claim_all(list, message, ead_call_member(json_array_get(calls, i), "name"), "tool_calls");
        claim_all(list, message, ead_call_member(json_array_get(calls, i), "arguments"), "tool_calls");
    }
    claim_all(list, message, ead_json_member(message->json, "tool_responses"), "tool_responses");
}

/* Returns the first claim that the prompt does not meet, or NULL. `found` is by mark, and starts as what the
 * template replaced. */
static const claim *find_loss(claim_list *list, const ead_marked_text *prompt, size_t *found) {
    for (size_t i = MARKS; i < list->count; i++)
        list->claims[i % MARKS].characters += list->claims[i].characters;
    for (size_t i = 0; i < prompt->n_spans; i++) {
        const ead_span span = prompt->spans[i];
        found[prompt->marks[i]] +=
            count_printing((ead_str){prompt->text.data + span.begin, span.end - span.begin});
    }
    for (size_t i = 0; i < ead_min(list->count, MARKS); i++)
        if (found[FIRST_MARK + i] < list->claims[i].characters)
            return &list->claims[i];
    return NULL;
}

ead_status ead_render_whole(const ead_chat *chat, const ead_message_list *messages, ead_chat_input input,
                            ead_marked_text *out, ead_error *err) {
    json_t *array = json_array();
    claim_list list = {.prompt_opens_reasoning = messages->prompt_opens_reasoning};
    for (size_t i = 0; i < messages->count; i++) {
        ead_json_append(&array, json_incref(messages->items[i].json));
        claim_message(&list, &messages->items[i], input.continue_final_message && i + 1 == messages->count);
    }
    input.messages = array;
    input.labels = list.labels;
    input.n_labels = list.count;
    size_t *found = input.replaced = calloc(FIRST_MARK + list.count, sizeof *found);
    ead_status status =
        array && found && !list.failed ? ead_chat_render(chat, &input, out, err) : ead_fail_nomem(err);
    const claim *loss = status == EAD_OK ? find_loss(&list, out, found) : NULL;
    if (loss)
        status = ead_refuse_message(
            err, loss->message->origin,
            ".%s, with the role '%.*s', would be left out or cut by the chat template", loss->name,
            EAD_STR_ARG(ead_json_str(json_object_get(loss->message->json, "role"))));
    json_decref(array);
    free(found);
    free(list.labels);
    free(list.claims);
    return status;
}
