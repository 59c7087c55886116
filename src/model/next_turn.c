/* The ids that take a conversation on from a reply, without the past.
 *
 * A short conversation is rendered twice, with the new messages after two different replies. What the two
 * prompts end with alike comes after the reply, whatever the template does to earlier turns. */
#include "base/json.h"
#include "model/model.h"

static bool is_result(const json_t *message) {
    return ead_json_is_word(json_object_get(message, "role"), "tool");
}

/* Templates find a result's tool by the call that it answers. Mistral's want an id of nine characters. */
static json_t *call_for(json_t *result, size_t index, const char *word) {
    char id[32];
    snprintf(id, sizeof id, "call%05zu", index);
    if (!ead_json_member(result, "tool_call_id") &&
        json_object_set_new(result, "tool_call_id", json_string(id)) != 0)
        return NULL;
    json_t *name = ead_json_member(result, "name");
    return json_pack("{s:O, s:s, s:{s:o, s:{s:s}}}", "id", ead_json_member(result, "tool_call_id"), "type",
                     "function", "function", "name", name ? json_incref(name) : json_string("tool"),
                     "arguments", "text", word);
}

static json_t *stand_in_reply(json_t *added, const char *word) {
    if (!is_result(json_array_get(added, 0)))
        return json_pack("{s:s, s:s}", "role", "assistant", "content", word);
    json_t *calls = json_array();
    for (size_t i = 0; is_result(json_array_get(added, i)); i++)
        ead_json_append(&calls, call_for(json_array_get(added, i), i, word));
    return json_pack("{s:s, s:s, s:o}", "role", "assistant", "content", "", "tool_calls", calls);
}

static ead_status render(const ead_model *model, ead_conversation c, json_t *added, const char *word,
                         ead_tokens *out, ead_error *err) {
    json_t *all =
        json_pack("[{s:s, s:s}, o]", "role", "user", "content", "Begin.", stand_in_reply(added, word));
    for (size_t i = 0; i < json_array_size(added); i++)
        ead_json_append(&all, json_incref(json_array_get(added, i)));
    char *messages = ead_json_dump(all);
    json_decref(all);
    if (!messages)
        return ead_fail_nomem(err);
    c.messages = messages;
    if (!is_result(json_array_get(added, 0))) /* some templates would list them again */
        c.tools = NULL;
    const ead_status status = ead_tokenize_chat(model, &c, out, err);
    free(messages);
    return status;
}

static bool is_end(const ead_model *model, int32_t id) {
    for (size_t i = 0; i < model->info.n_end_ids; i++)
        if (model->info.end_ids[i] == id)
            return true;
    return false;
}

/* After a call, the rest of its syntax comes first, which the real reply has written itself. */
static ead_status keep_ending(const ead_model *model, ead_tokens other, bool after_call, int32_t last,
                              ead_tokens *ids, ead_error *err) {
    size_t first = ids->count;
    while (first > 0 && other.count > 0 && ids->ids[first - 1] == other.ids[other.count - 1]) {
        first--;
        other.count--;
    }
    while (after_call && first < ids->count && !is_end(model, ids->ids[first]))
        first++;
    if (first == 0 || first == ids->count)
        return ead_fail(
            err, EAD_ERR_UNSUPPORTED,
            "the chat template does not show where a reply ends, so a turn cannot be added to its ids");
    if (is_end(model, last)) { /* a template may put white space before the end token */
        size_t end = first;
        while (end < ids->count && ead_token_is_text(model, ids->ids[end]) && !is_end(model, ids->ids[end]))
            end++;
        first = end < ids->count && ids->ids[end] == last ? end + 1 : first;
    }
    ids->count -= first;
    memmove(ids->ids, ids->ids + first, ids->count * sizeof *ids->ids);
    return EAD_OK;
}

static ead_status check_added(const json_t *added, ead_error *err) {
    if (!json_is_object(json_array_get(added, 0)))
        return ead_refuse(err, "messages", "messages must be a list of one or more, such as a tool's result");
    if (ead_json_is_word(json_object_get(json_array_get(added, 0), "role"), "assistant"))
        return ead_refuse(err, "messages",
                          "the reply is the assistant's turn; give only the messages after it");
    return EAD_OK;
}

ead_status ead_tokenize_next_turn(const ead_model *model, const ead_conversation *conversation, int32_t last,
                                  ead_tokens *out, ead_error *err) {
    *out = (ead_tokens){0};
    json_t *added;
    const ead_str text = ead_str_of(conversation->messages ? conversation->messages : "");
    EAD_TRY(ead_json_parse_argument(text, (ead_json_options){.numbers = EAD_JSON_KEEP_LONG}, "messages",
                                    &added, err));
    ead_tokens other = {0};
    ead_status status = check_added(added, err);
    if (status == EAD_OK)
        status = render(model, *conversation, added, "1", out, err);
    if (status == EAD_OK)
        status = render(model, *conversation, added, "2", &other, err);
    if (status == EAD_OK)
        status = keep_ending(model, other, is_result(json_array_get(added, 0)), last, out, err);
    if (status != EAD_OK) {
        free(out->ids);
        *out = (ead_tokens){0};
    }
    free(other.ids);
    json_decref(added);
    return status;
}
