#include "engine/message.h"

#include "base/json.h"
#include "engine/settings.h"
#include "text/markers.h"

static bool is_space(char byte) {
    return byte && strchr(EAD_MARKER_SPACE, byte);
}

static ead_str after(ead_str text, size_t skipped) {
    return (ead_str){text.data + skipped, text.size - skipped};
}

static ead_str trim_start(ead_str text) {
    while (text.size && is_space(text.data[0]))
        text = after(text, 1);
    return text;
}

static ead_str trim_end(ead_str text) {
    while (text.size && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

static const char *find(ead_str text, const char *marker) {
    return memmem(text.data, text.size, marker, strlen(marker));
}

/* True if more text could make this begin with the marker. */
static bool could_become(ead_str text, const char *marker) {
    return text.size < strlen(marker) && memcmp(text.data, marker, text.size) == 0;
}

/* What is sure to come before the marker and the white space that leads to it. */
static ead_str sure_before(ead_str text, const char *marker) {
    size_t at = text.size - ead_min(text.size, strlen(marker) - 1);
    while (!could_become(after(text, at), marker))
        at++;
    return trim_end((ead_str){text.data, at});
}

static ead_text shown(ead_str text) {
    return (ead_text){text.data, text.size};
}

/* ---- Prompts ---- */

/* Reads the prompt backwards, as far as the special token that opened its last turn. */
static ead_reasoning read_last_turn(const ead_model *model, const int32_t *prompt, size_t n_prompt) {
    char window[sizeof EAD_THINK_CLOSE] = "";
    ead_reasoning found = EAD_REASONING_ALLOWED;
    size_t printing = 0; /* bytes read that are not white space */
    for (size_t i = n_prompt; i-- > 0;) {
        if (!ead_tokenizer_is_text(model->tokenizer, prompt[i]))
            return found;
        const ead_str bytes = ead_tokenizer_bytes(model->tokenizer, prompt[i], false);
        for (size_t j = bytes.size; j-- > 0 && found == EAD_REASONING_ALLOWED;) {
            memmove(window + 1, window, sizeof window - 2);
            printing += !is_space(window[0] = bytes.data[j]);
            const bool opens = ead_str_starts(ead_str_of(window), EAD_THINK_OPEN);
            if (!opens && strcmp(window, EAD_THINK_CLOSE) != 0)
                continue;
            found = opens ? EAD_REASONING_OPEN : EAD_REASONING_OFF;
            if (printing == strlen(opens ? EAD_THINK_OPEN : EAD_THINK_CLOSE))
                return found;
        }
    }
    return EAD_REASONING_ALLOWED; /* with no such token, a marker further back may be a user's text */
}

/* A template may open the reasoning only under a variable of its own, which no probe could guess. */
ead_reasoning ead_reasoning_after(const ead_model *model, const int32_t *prompt, size_t n_prompt) {
    const ead_reasoning found = read_last_turn(model, prompt, n_prompt);
    return model->info.thinks || found == EAD_REASONING_OPEN ? found : EAD_REASONING_OFF;
}

/* ---- Replies ---- */

ead_status ead_call_openings(const ead_constraint *c, ead_buffer *out, ead_error *err) {
    if (!c->tools || c->tool_format != EAD_TOOLS_LLAMA3)
        return EAD_OK;
    json_t *tools = ead_json_parse(ead_str_of(c->tools), (ead_json_options){0}, NULL);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        const char *name = json_string_value(json_object_get(function, "name"));
        ead_buffer_printf(out, EAD_CALL_NAME "%s" EAD_LLAMA3_ARGUMENTS "%c", name ? name : "", '\0');
    }
    const bool failed = !tools || out->failed;
    json_decref(tools);
    return failed ? ead_fail_nomem(err) : EAD_OK;
}

/* A pattern or a choice may itself begin with a space, and the grammar puts at most two newlines before it.
 */
static ead_str skip_gap(ead_str text, const ead_constraint *c) {
    if (!c->regex && !c->n_choices)
        return trim_start(text);
    return after(text, ead_str_starts(text, "\n\n") ? 2 : ead_str_starts(text, "\n"));
}

/* Returns false while the answer has not begun. */
static bool take_reasoning(ead_str *text, bool finished, const ead_constraint *c, ead_message *out) {
    const ead_reasoning mode = c->reasoning;
    ead_str rest = trim_start(*text);
    if (mode == EAD_REASONING_ALLOWED && ead_str_starts(rest, EAD_THINK_OPEN))
        rest = trim_start(after(rest, strlen(EAD_THINK_OPEN)));
    else if (mode != EAD_REASONING_OPEN)
        return mode == EAD_REASONING_OFF || finished || !could_become(rest, EAD_THINK_OPEN);
    const char *close = find(rest, EAD_THINK_CLOSE);
    if (!close) {
        out->reasoning = shown(finished ? trim_end(rest) : sure_before(rest, EAD_THINK_CLOSE));
        return false;
    }
    const size_t size = (size_t)(close - rest.data);
    out->reasoning = shown(trim_end((ead_str){rest.data, size}));
    *text = skip_gap(after(rest, size + strlen(EAD_THINK_CLOSE)), c);
    return true;
}

/* For an answer that is either calls, if it begins with one of the openings, or content. */
static void split_at_start(ead_str text, bool finished, ead_str openings, ead_message *out) {
    bool undecided = false;
    for (const char *at = openings.data; at < openings.data + openings.size; at += strlen(at) + 1) {
        if (ead_str_starts(text, at)) {
            out->calls = shown(text);
            return;
        }
        undecided |= !finished && could_become(text, at);
    }
    if (!undecided)
        out->content = shown(text);
}

ead_message ead_message_split(ead_str text, bool finished, const ead_constraint *c, ead_str openings) {
    ead_message out = {.reasoning = {"", 0}, .content = {"", 0}, .calls = {"", 0}};
    if (!take_reasoning(&text, finished, c, &out))
        return out;
    if (!c->tools || c->tool_choice == EAD_CALL_NONE) {
        out.content = shown(text);
    } else if (c->tool_choice == EAD_CALL_REQUIRED) {
        out.calls = shown(text);
    } else if (c->tool_format == EAD_TOOLS_LLAMA3) {
        split_at_start(text, finished, openings, &out);
    } else if (ead_constraint_has_answer(c)) {
        split_at_start(text, finished, (ead_str){EAD_CALL_OPEN, sizeof EAD_CALL_OPEN}, &out);
    } else {
        const char *open = find(text, EAD_CALL_OPEN);
        const size_t size = open ? (size_t)(open - text.data) : text.size;
        out.calls = shown(after(text, size));
        out.content = shown(open       ? trim_end((ead_str){text.data, size})
                            : finished ? text
                                       : sure_before(text, EAD_CALL_OPEN));
    }
    return out;
}

bool ead_next_tool_call(ead_text *calls, ead_tool_call *out) {
    ead_str rest = {calls->data, calls->size};
    const char *start = rest.size ? find(rest, EAD_CALL_NAME) : NULL;
    if (!start)
        return false;
    rest = after(rest, (size_t)(start - rest.data) + strlen(EAD_CALL_NAME));
    const char *quote = memchr(rest.data, '"', rest.size);
    if (!quote)
        return false;
    const char *brace = memchr(quote, '{', rest.size - (size_t)(quote - rest.data));
    out->name = (ead_text){rest.data, (size_t)(quote - rest.data)};
    rest = after(rest, brace ? (size_t)(brace - rest.data) : rest.size);
    ead_json_reader reader = {.text = rest};
    ead_str arguments = rest;
    out->complete = ead_json_skip(&reader, ead_json_next(&reader), &arguments);
    out->arguments = shown(arguments);
    *calls = shown(after(rest, out->arguments.size));
    return true;
}
