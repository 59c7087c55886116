#include "text/chat/repair.h"

#include <stdio.h>
#include <strings.h>

#include "text/conventions.h"
#include "text/template/text.h"

/* A repair passes over `in`, and for each message adds to `out` what is to stand in its place. */
typedef struct {
    const ead_message_list *in;
    ead_message_list *out;
    size_t at; /* the current message; a repair that takes later ones too moves it to the last of them */
    bool continued;
    bool past_system; /* a message that is not the system's has been passed */
    size_t n_calls;   /* how many have been given an id */
} pass;

/* Returns false, and adds nothing, to keep the message as it is. */
typedef bool repair_fn(pass *p, const json_t *message);

static bool add(pass *p, json_t *message) {
    ead_messages_add(p->out, message, p->in->items[p->at].origin);
    return true;
}

/* NULL past the end. */
static json_t *ahead(const pass *p, size_t distance) {
    return p->at + distance < p->in->count ? p->in->items[p->at + distance].json : NULL;
}

static bool is_blank(const json_t *content) {
    const ead_str text = ead_json_str(content);
    return ead_json_is_text(content) && ead_tpl_skip_space(text, 0) == text.size;
}

/* Adds text as it is, and data as JSON. */
static void add_content(ead_buffer *out, const json_t *content) {
    if (ead_json_is_text(content))
        ead_buffer_add(out, json_string_value(content), json_string_length(content));
    else if (content)
        ead_json_write_spaced(out, content);
}

static json_t *as_text(const json_t *content) {
    ead_buffer text = {0};
    add_content(&text, content);
    return ead_json_take_text(&text);
}

/* ---- Roles ---- */

static bool add_as(pass *p, const json_t *message, const char *role) {
    return add(p, ead_json_with(message, "role", json_string(role)));
}

static bool repair_developer(pass *p, const json_t *message) {
    return ead_has_role(message, "developer") && add_as(p, message, "system");
}

static bool repair_roles(pass *p, const json_t *message) {
    static const char *const spellings[][2] = {
        {"system", "system"},       {"developer", "developer"}, {"user", "user"},     {"human", "user"},
        {"assistant", "assistant"}, {"ai", "assistant"},        {"gpt", "assistant"}, {"model", "assistant"},
        {"tool", "tool"},           {"function", "tool"},       {"ipython", "tool"},  {"observation", "tool"},
    };
    const char *role = ead_json_c_string(json_object_get(message, "role"));
    for (size_t i = 0; role && i < EAD_COUNT(spellings); i++)
        if (strcasecmp(role, spellings[i][0]) == 0)
            return strcmp(role, spellings[i][1]) != 0 && add_as(p, message, spellings[i][1]);
    return false;
}

static bool repair_all_system(pass *p, const json_t *message) {
    return ead_has_role(message, "system") && add_as(p, message, "user");
}

static bool repair_late_system(pass *p, const json_t *message) {
    return p->past_system && repair_all_system(p, message);
}

/* ---- Content ---- */

static bool repair_parts(pass *p, const json_t *message) {
    json_t *content = ead_content_of(message);
    return ead_json_is_text(content) &&
           add(p,
               ead_json_with(message, "content", json_pack("[{s:s, s:O}]", "type", "text", "text", content)));
}

static bool repair_data_text(pass *p, const json_t *message) {
    const json_t *content = ead_content_of(message);
    const bool is_parts =
        ead_json_member(json_array_get(content, 0), "text") && !ead_has_role(message, "tool");
    return content && !ead_json_is_text(content) && !is_parts &&
           add(p, ead_json_with(message, "content", as_text(content)));
}

/* It stands for a marker's first byte. JSON and Python's strip leave it alone. */
enum { HIDDEN = 0x7F };

/* Whether the text is a marker of reasoning but for its first byte, a <. */
static bool continues_marker(ead_str rest) {
    for (int format = 0; format <= EAD_LAST_TOOL_FORMAT; format++) {
        const ead_reasoning_markers *markers =
            &ead_convention_of((ead_tool_format)format, EAD_GRAMMAR)->reasoning;
        if (markers->open[0] == '<' &&
            (ead_str_starts(rest, markers->open + 1) || ead_str_starts(rest, markers->close + 1)))
            return true;
    }
    return false;
}

/* Where a marker has the byte `from` in its first one's place, makes that `to`. Returns how often. */
static size_t swap_first_bytes(char *text, size_t size, char from, char to) {
    size_t count = 0;
    for (char *at = text; (at = memchr(at, from, size - (size_t)(at - text))); at++) {
        if (continues_marker((ead_str){at + 1, size - (size_t)(at + 1 - text)})) {
            *at = to;
            count++;
        }
    }
    return count;
}

static bool repair_hide_markers(pass *p, const json_t *message) {
    if (!ead_has_role(message, "assistant") || !ead_json_is_text(ead_content_of(message)))
        return false;
    const size_t start = ead_leading_reasoning(message, p->in->prompt_opens_reasoning);
    ead_buffer text = {0};
    add_content(&text, ead_content_of(message));
    if (text.failed || (text.size && swap_first_bytes(text.data + start, text.size - start, '<', HIDDEN)))
        return add(p, ead_json_with(message, "content", ead_json_take_text(&text)));
    ead_buffer_free(&text);
    return false;
}

void ead_show_markers(ead_marked_text *prompt) {
    for (const ead_span *span = prompt->spans; span < prompt->spans + prompt->n_spans; span++)
        swap_first_bytes(prompt->text.data + span->begin, span->end - span->begin, HIDDEN, '<');
}

/* ---- Turns ---- */

static bool can_join(const json_t *first, const json_t *second) {
    return second && json_equal(json_object_get(first, "role"), json_object_get(second, "role")) &&
           !ead_has_role(first, "tool") && !ead_calls_of(first) && ead_json_is_text(ead_content_of(first)) &&
           ead_json_is_text(ead_content_of(second));
}

/* The last of them gives the other members, since only it can have calls. */
static bool repair_join(pass *p, const json_t *message) {
    if (!can_join(message, ahead(p, 1)))
        return false;
    ead_buffer text = {0};
    add_content(&text, ead_content_of(message));
    while (can_join(message, ahead(p, 1))) {
        p->at++;
        message = ahead(p, 0);
        if (text.size && json_string_length(ead_content_of(message)))
            ead_buffer_add_text(&text, "\n\n");
        add_content(&text, ead_content_of(message));
    }
    return add(p, ead_json_with(message, "content", ead_json_take_text(&text)));
}

static bool repair_drop_empty(pass *p, const json_t *message) {
    const bool must_stay = !ahead(p, 1) && (p->continued || p->out->count == 0);
    return is_blank(ead_content_of(message)) && !ead_calls_of(message) && !ead_has_role(message, "tool") &&
           !must_stay;
}

static void add_empty(pass *p, const char *role) {
    add(p, json_pack("{s:s, s:s}", "role", role, "content", ""));
}

static bool repair_user_first(pass *p, const json_t *message) {
    if (p->past_system || !ead_has_role(message, "assistant"))
        return false;
    add_empty(p, "user");
    return add(p, json_incref(ahead(p, 0)));
}

static bool repair_answer_results(pass *p, const json_t *message) {
    if (!ead_has_role(message, "tool") || !ead_has_role(ahead(p, 1), "user"))
        return false;
    add(p, json_incref(ahead(p, 0)));
    add_empty(p, "assistant");
    return true;
}

/* ---- Calls and their results ---- */

/* Rewrites the arguments for which `applies` holds. */
static bool rewrite_arguments(pass *p, const json_t *message, bool (*applies)(const json_t *),
                              json_t *(*rewrite)(const json_t *)) {
    const json_t *calls = ead_calls_of(message);
    bool any = false;
    for (size_t i = 0; i < json_array_size(calls); i++)
        any |= applies(ead_call_member(json_array_get(calls, i), "arguments"));
    if (!any)
        return false;
    json_t *rewritten = json_array();
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *arguments = ead_call_member(call, "arguments");
        arguments = applies(arguments) ? rewrite(arguments) : json_incref(arguments);
        json_t *function = ead_json_with(json_object_get(call, "function"), "arguments", arguments);
        ead_json_append(&rewritten, ead_json_with(call, "function", function));
    }
    return add(p, ead_json_with(message, "tool_calls", rewritten));
}

static bool is_not_text(const json_t *arguments) {
    return !ead_json_is_text(arguments);
}

static bool repair_argument_text(pass *p, const json_t *message) {
    return rewrite_arguments(p, message, is_not_text, as_text);
}

static bool is_not_object(const json_t *arguments) {
    return !json_is_object(arguments);
}

static json_t *wrap(const json_t *arguments) {
    return json_pack("{s:O}", "arguments", arguments);
}

static bool repair_wrap_arguments(pass *p, const json_t *message) {
    return rewrite_arguments(p, message, is_not_object, wrap);
}

static size_t count_results(const pass *p) {
    size_t count = 0;
    while (ead_has_role(ahead(p, count + 1), "tool"))
        count++;
    return count;
}

/* Which of the calls the result at this position among their results answers: the one with its id, or else
 * the one at its position. Far-off calls are not searched, which keeps a huge list linear. */
static size_t call_for(const json_t *calls, const json_t *result, size_t position) {
    enum { MOST_SEARCHED = 256 };
    const json_t *id = json_object_get(result, "tool_call_id");
    const size_t usual = ead_min(position, json_array_size(calls) - 1);
    if (json_equal(json_object_get(json_array_get(calls, usual), "id"), id))
        return usual;
    for (size_t i = 0; i < ead_min(json_array_size(calls), MOST_SEARCHED); i++)
        if (json_equal(json_object_get(json_array_get(calls, i), "id"), id))
            return i;
    return usual;
}

static json_t *call_id(size_t number) {
    char id[32];
    snprintf(id, sizeof id, "call%05zu", number % 100000);
    return json_string(id);
}

static bool repair_call_ids(pass *p, const json_t *message) {
    const json_t *calls = ead_calls_of(message);
    if (!calls)
        return ead_has_role(message, "tool") &&
               add(p, ead_json_with(message, "tool_call_id", call_id(p->n_calls)));
    json_t *numbered = json_array();
    for (size_t i = 0; i < json_array_size(calls); i++)
        ead_json_append(&numbered, ead_json_with(json_array_get(calls, i), "id", call_id(p->n_calls + i)));
    add(p, ead_json_with(message, "tool_calls", numbered));
    for (size_t i = 0, count = count_results(p); i < count; i++) {
        p->at++;
        json_t *id = call_id(p->n_calls + call_for(calls, ahead(p, 0), i));
        add(p, ead_json_with(ahead(p, 0), "tool_call_id", id));
    }
    p->n_calls += json_array_size(calls);
    return true;
}

static json_t *calls_alone(const json_t *message, json_t *calls) {
    json_t *alone = json_pack("{s:O, s:s}", "role", json_object_get(message, "role"), "content", "");
    ead_json_put(&alone, "tool_calls", calls);
    return alone;
}

static bool repair_split_content(pass *p, const json_t *message) {
    if (!ead_calls_of(message) || !ead_content_of(message) || is_blank(ead_content_of(message)))
        return false;
    add(p, ead_json_with(message, "tool_calls", json_null()));
    return add(p, calls_alone(message, json_incref(ead_calls_of(message))));
}

typedef struct {
    size_t call, position;
} answer;

static int compare_answers(const void *a, const void *b) {
    const answer *first = a, *second = b;
    if (first->call != second->call)
        return first->call < second->call ? -1 : 1;
    return first->position < second->position ? -1 : 1;
}

static bool repair_split_calls(pass *p, const json_t *message) {
    const json_t *calls = ead_calls_of(message);
    if (json_array_size(calls) < 2)
        return false;
    const size_t count = count_results(p);
    answer *answers = calloc(count + 1, sizeof *answers);
    if (!answers)
        return add(p, NULL);
    for (size_t i = 0; i < count; i++)
        answers[i] = (answer){.call = call_for(calls, ahead(p, i + 1), i), .position = i};
    qsort(answers, count, sizeof *answers, compare_answers);
    for (size_t i = 0, next = 0; i < json_array_size(calls); i++) {
        json_t *one = json_pack("[O]", json_array_get(calls, i));
        add(p, i == 0 ? ead_json_with(message, "tool_calls", one) : calls_alone(message, one));
        for (; next < count && answers[next].call == i; next++) {
            const ead_chat_message *result = &p->in->items[p->at + 1 + answers[next].position];
            ead_messages_add(p->out, json_incref(result->json), result->origin);
        }
    }
    free(answers);
    p->at += count;
    return true;
}

/* Both write Hermes' convention, which more models have seen than any other. */
static bool repair_call_text(pass *p, const json_t *message) {
    const json_t *calls = ead_calls_of(message);
    if (!calls)
        return false;
    ead_buffer text = {0};
    add_content(&text, ead_content_of(message));
    for (size_t i = 0; i < json_array_size(calls); i++) {
        ead_buffer_printf(&text, "%s" EAD_CALL_OPEN "\n{\"name\": ", text.size ? "\n" : "");
        ead_json_write(&text, ead_call_member(json_array_get(calls, i), "name"));
        ead_buffer_add_text(&text, ", \"arguments\": ");
        add_content(&text, ead_call_member(json_array_get(calls, i), "arguments"));
        ead_buffer_add_text(&text, "}\n" EAD_CALL_CLOSE);
    }
    json_t *flat = ead_json_with(message, "content", ead_json_take_text(&text));
    json_object_del(flat, "tool_calls");
    return add(p, flat);
}

static bool repair_result_text(pass *p, const json_t *message) {
    if (!ead_has_role(message, "tool"))
        return false;
    ead_buffer text = {0};
    ead_buffer_add_text(&text, "<tool_response>\n");
    add_content(&text, ead_content_of(message));
    ead_buffer_add_text(&text, "\n</tool_response>");
    json_t *flat = ead_json_with(message, "content", ead_json_take_text(&text));
    ead_json_put(&flat, "role", json_string("user"));
    return add(p, flat);
}

/* ---- Applying them ---- */

/* In the order in which they are applied, so that each sees what the earlier ones made. */
static const struct {
    ead_repair which;
    repair_fn *apply;
} steps[] = {
    {EAD_REPAIR_ROLES, repair_roles},
    {EAD_REPAIR_DEVELOPER, repair_developer},
    {EAD_REPAIR_DATA_TEXT, repair_data_text},
    {EAD_REPAIR_CALL_TEXT, repair_call_text},
    {EAD_REPAIR_RESULT_TEXT, repair_result_text},
    {EAD_REPAIR_CALL_IDS, repair_call_ids},
    {EAD_REPAIR_WRAP_ARGUMENTS, repair_wrap_arguments},
    {EAD_REPAIR_ARGUMENT_TEXT, repair_argument_text},
    {EAD_REPAIR_LATE_SYSTEM, repair_late_system},
    {EAD_REPAIR_ALL_SYSTEM, repair_all_system},
    {EAD_REPAIR_DROP_EMPTY, repair_drop_empty},
    {EAD_REPAIR_JOIN, repair_join},
    {EAD_REPAIR_SPLIT_CONTENT, repair_split_content},
    {EAD_REPAIR_SPLIT_CALLS, repair_split_calls},
    {EAD_REPAIR_USER_FIRST, repair_user_first},
    {EAD_REPAIR_ANSWER_RESULTS, repair_answer_results},
    {EAD_REPAIR_HIDE_MARKERS, repair_hide_markers},
    {EAD_REPAIR_PARTS, repair_parts},
};

/* Returns whether it changed anything. */
static bool run_pass(repair_fn *apply, bool continued, ead_message_list *messages) {
    ead_message_list out = {.prompt_opens_reasoning = messages->prompt_opens_reasoning};
    pass p = {.in = messages, .out = &out, .continued = continued};
    bool changed = false;
    for (; p.at < messages->count; p.at++) {
        json_t *message = messages->items[p.at].json;
        if (apply(&p, message))
            changed = true;
        else
            add(&p, json_incref(message));
        p.past_system |= !ead_has_role(message, "system");
    }
    ead_messages_free(messages);
    *messages = out;
    return changed;
}

ead_repairs ead_messages_repair(const ead_message_list *in, ead_repairs repairs, bool continued,
                                ead_message_list *out) {
    out->prompt_opens_reasoning = in->prompt_opens_reasoning;
    for (size_t i = 0; i < in->count; i++)
        ead_messages_add(out, json_incref(in->items[i].json), in->items[i].origin);
    ead_repairs applied = repairs & 1u << EAD_REPAIR_TOOL_TEMPLATE;
    for (size_t i = 0; i < EAD_COUNT(steps) && !out->failed; i++)
        if (repairs >> steps[i].which & 1 && run_pass(steps[i].apply, continued, out))
            applied |= 1u << steps[i].which;
    return applied;
}
