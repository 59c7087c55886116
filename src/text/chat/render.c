/* Checks a conversation, prepares it as transformers' apply_chat_template does, and renders it. */
#include "base/json.h"
#include "base/utf8.h"
#include "text/chat/format.h"
#include "text/chat/messages.h"
#include "text/template/text.h"

/* Templates build special tokens from these, as in '<|' + role + '|>', so they are not marked. */
static const char *const standard_roles[] = {"system", "developer", "user",   "assistant",
                                             "tool",   "function",  "ipython"};

/* To continue a message, this is added to its text, and the prompt is cut where it comes out. The word is
 * transformers' own, in case a template measures the text. Its space shows whether the template trims. */
#define CONTINUE_TAG "CONTINUE_FINAL_MESSAGE_TAG"

/* The variables of one rendering. They share the caller's JSON and change none of it. */
typedef struct {
    json_t *plain, *marked, *roles;
    ead_label *labels;
    ead_str continued; /* the text that is to be continued */
} chat_variables;

ead_status ead_chat_check_message(const json_t *message, size_t index, ead_error *err) {
    ead_str role = ead_json_str(ead_json_member(message, "role"));
    const json_t *content = ead_json_member(message, "content"),
                 *calls = ead_json_member(message, "tool_calls");
    const char *fault = NULL;
    if (!json_is_object(message))
        fault = " must be an object with a role and content";
    else if (role.size == 0)
        fault = ".role must be a string such as \"user\"";
    else if (json_is_number(content) || json_is_boolean(content) || ead_json_long_number(content).size)
        fault = ".content must be a string or a list of parts";
    else if (calls && !json_is_array(calls))
        fault = ".tool_calls must be a list";
    else if (!content && !ead_str_is(role, "assistant") && !calls && !ead_json_member(message, "tools") &&
             !ead_json_member(message, "tool_responses"))
        fault = " has no content";
    return fault ? ead_refuse_message(err, index, "%s", fault) : EAD_OK;
}

ead_status ead_chat_check_options(const ead_chat_input *input, ead_error *err) {
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt",
                                           "continue_final_message"};
    if (input->tools && !json_is_array(input->tools))
        return ead_refuse(err, "tools", "tools must be a list");
    for (size_t i = 0; i < json_array_size(input->tools); i++)
        if (!json_is_object(json_array_get(input->tools, i)))
            return ead_refuse(err, "tools", "tools[%zu] must be an object", i);
    if (input->variables && !json_is_object(input->variables))
        return ead_refuse(err, "chat_template_kwargs", "the template's variables must be an object");
    for (size_t i = 0; i < EAD_COUNT(reserved); i++)
        if (json_object_get(input->variables, reserved[i]))
            return ead_refuse(err, "chat_template_kwargs",
                              "'%s' cannot be a template variable; give it as a field of its own",
                              reserved[i]);
    if (input->add_generation_prompt && input->continue_final_message)
        return ead_fail(err, EAD_ERR_ARG,
                        "continue_final_message and add_generation_prompt exclude each other; choose one");
    return EAD_OK;
}

/* Fills `copy` with a message's members but the null ones, and its reasoning under both of the names that
 * templates read. False when memory runs out. */
static bool copy_message(json_t *copy, json_t *message, const json_t *roles) {
    json_t *reasoning = ead_reasoning_of(message), *value;
    if (reasoning && json_object_set(copy, "thinking", reasoning) != 0)
        return false;
    const char *key;
    size_t size, index;
    json_object_keylen_foreach (message, key, size, value)
        if (!json_is_null(value) && json_object_setn_nocheck(copy, key, size, value) != 0)
            return false;
    json_array_foreach (roles, index, value)
        if (json_equal(value, ead_json_member(message, "role")) && json_object_set(copy, "role", value) != 0)
            return false;
    return !reasoning || json_object_set(copy, "reasoning_content", reasoning) == 0;
}

static bool fill_variables(chat_variables *variables, const ead_chat *chat, const ead_chat_input *input) {
    json_t *plain = variables->plain = json_object(), *marked = variables->marked = json_object();
    json_t *roles = variables->roles = json_array();
    if (json_object_update(plain, chat->tokens) != 0 ||
        json_object_set(plain, "documents", json_null()) != 0 ||
        json_object_set(plain, "tools", json_null()) != 0 ||
        json_object_set(plain, "add_generation_prompt", json_boolean(input->add_generation_prompt)) != 0 ||
        (input->variables && json_object_update(marked, (json_t *)input->variables) != 0) ||
        (input->tools && json_object_set(marked, "tools", (json_t *)input->tools) != 0) ||
        json_object_set_new(marked, "messages", json_array()) != 0)
        return false;
    for (size_t i = 0; i < EAD_COUNT(standard_roles); i++)
        if (json_array_append_new(roles, json_string(standard_roles[i])) != 0)
            return false;
    json_t *messages = ead_json_member(marked, "messages");
    for (size_t i = 0; i < json_array_size(input->messages); i++)
        if (json_array_append_new(messages, json_object()) != 0 ||
            !copy_message(json_array_get(messages, i), json_array_get(input->messages, i), roles))
            return false;
    return true;
}

static bool fill_labels(chat_variables *variables, const ead_chat_input *input) {
    const size_t count = EAD_COUNT(standard_roles) + input->n_labels;
    ead_label *label = variables->labels = calloc(count, sizeof *label);
    if (!label)
        return false;
    for (size_t i = 0; i < EAD_COUNT(standard_roles); i++)
        *label++ = (ead_label){.node = json_array_get(variables->roles, i), .mark = EAD_MARK_NONE};
    for (size_t i = 0; i < input->n_labels; i++)
        *label++ = input->labels[i];
    ead_labels_sort(variables->labels, count);
    return true;
}

/* Adds the tag to the last message's text, or to its last part that has one. */
static ead_status tag_final_message(chat_variables *variables, ead_error *err) {
    json_t *messages = ead_json_member(variables->marked, "messages");
    json_t *holder = json_array_get(messages, json_array_size(messages) - 1),
           *parts = ead_json_member(holder, "content");
    const char *key = "content";
    size_t count = json_array_size(parts);
    while (count && !json_object_get(json_array_get(parts, count - 1), "text"))
        count--;
    if (count) {
        json_t *part = json_array_get(parts, count - 1), *copies = json_array();
        if (json_object_set_new(holder, "content", copies) != 0 || json_array_extend(copies, parts) != 0 ||
            json_array_set_new(copies, count - 1, json_object()) != 0 ||
            json_object_update(holder = json_array_get(copies, count - 1), part) != 0)
            return ead_fail_nomem(err);
        key = "text";
    }
    ead_str continued = variables->continued = ead_json_str(ead_json_member(holder, key));
    if (!json_is_string(ead_json_member(holder, key)))
        return ead_fail(err, EAD_ERR_ARG, "continue_final_message is set, but the last message has no text");
    if (ead_utf8_valid_prefix(continued.data, continued.size) < continued.size)
        return ead_fail(err, EAD_ERR_ARG, "the last message is not UTF-8");

    ead_buffer text = {0};
    ead_buffer_add(&text, continued.data, continued.size);
    ead_buffer_add_text(&text, CONTINUE_TAG " ");
    bool failed =
        text.failed || json_object_set_new(holder, key, json_stringn_nocheck(text.data, text.size)) != 0;
    ead_buffer_free(&text);
    return failed ? ead_fail_nomem(err) : EAD_OK;
}

static ead_status cut_at_tag(ead_marked_text *out, ead_str continued, ead_error *err) {
    ead_str text = ead_buffer_view(&out->text), before = text;
    while (before.size && !ead_str_ends(before, CONTINUE_TAG))
        before.size--;
    size_t end = before.size ? ead_tpl_skip_space_back(continued, continued.size) : 0;
    size_t begin = ead_tpl_skip_space((ead_str){continued.data, end}, 0);
    if (before.size == 0 || !memmem(text.data, text.size, continued.data + begin, end - begin))
        return ead_fail(
            err, EAD_ERR_ARG,
            "continue_final_message is set, but the chat template drops or rewrites the last message");
    size_t size = before.size - strlen(CONTINUE_TAG);
    if (text.data[before.size] != ' ')
        size = ead_tpl_skip_space_back(text, size);

    out->text.data[out->text.size = size] = '\0';
    while (out->n_spans && out->spans[out->n_spans - 1].begin >= size)
        out->n_spans--;
    if (out->n_spans)
        out->spans[out->n_spans - 1].end = ead_min(out->spans[out->n_spans - 1].end, size);
    return EAD_OK;
}

static ead_status render(const ead_chat *chat, const ead_chat_input *input, chat_variables *variables,
                         ead_marked_text *out, ead_error *err) {
    bool for_tools = input->tools && chat->templates[EAD_CHAT_TOOL_USE].present;
    const ead_chat_template *chosen = &chat->templates[for_tools ? EAD_CHAT_TOOL_USE : EAD_CHAT_DEFAULT];
    if (!chosen->present)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "the model's only chat template is for use with tools; give some");
    if (!chosen->compiled)
        return ead_fail(err, chosen->status, "chat template: %s", chosen->error.message);
    if (!fill_variables(variables, chat, input) || !fill_labels(variables, input))
        return ead_fail_nomem(err);
    if (input->continue_final_message)
        EAD_TRY(tag_final_message(variables, err));

    ead_template_input bound = {.plain = variables->plain,
                                .marked = variables->marked,
                                .labels = variables->labels,
                                .n_labels = EAD_COUNT(standard_roles) + input->n_labels,
                                .replaced = input->replaced,
                                .steps = input->steps,
                                .now = input->now,
                                .limits = EAD_TEMPLATE_LIMITS};
    ead_status status = ead_template_render(chosen->compiled, &bound, out, err);
    if (status != EAD_OK) {
        ead_error_prefix(err, "chat template");
        return status;
    }
    return input->continue_final_message ? cut_at_tag(out, variables->continued, err) : EAD_OK;
}

ead_status ead_chat_render(const ead_chat *chat, const ead_chat_input *input, ead_marked_text *out,
                           ead_error *err) {
    if (json_array_size(input->messages) == 0)
        return ead_fail(err, EAD_ERR_ARG, "messages must be a list of at least one message");
    for (size_t i = 0; i < json_array_size(input->messages); i++)
        EAD_TRY(ead_chat_check_message(json_array_get(input->messages, i), i, err));
    EAD_TRY(ead_chat_check_options(input, err));
    chat_variables variables = {.continued = {"", 0}};
    ead_status status = render(chat, input, &variables, out, err);
    json_decref(variables.plain);
    json_decref(variables.marked);
    json_decref(variables.roles);
    free(variables.labels);
    return status;
}
