/* Splitting a reply into reasoning, content and calls, as it grows by a byte at a time. */
#include <stdio.h>

#include "engine/message.h"
#include "support/unit.h"

#define TOOL(name) "{\"function\": {\"name\": \"" name "\", \"parameters\": {\"type\": \"object\"}}}"
#define TOOLS "[" TOOL("add") ", " TOOL("add_all") "]"
#define HERMES(name, arguments) \
    "<tool_call>\n{\"name\": \"" name "\", \"arguments\": " arguments "}\n</tool_call>"
#define LLAMA(name, arguments) "{\"name\": \"" name "\", \"parameters\": " arguments "}"

static void assert_begins(const char *whole, ead_text part, bool finished) {
    if (part.size > strlen(whole) || memcmp(whole, part.data, part.size) != 0 ||
        (finished && whole[part.size]))
        fail_msg("'%.*s' is not %s '%s'", (int)part.size, part.data, finished ? "equal to" : "the start of",
                 whole);
}

static void list_call(char listed[256], ead_text name, ead_text arguments, bool complete) {
    snprintf(listed + strlen(listed), 256 - strlen(listed), "%.*s%.*s%s", EAD_STR_ARG(name),
             EAD_STR_ARG(arguments), complete ? ";" : "");
}

static char block_kinds[16]; /* of the last message, by their first letters, with T for a call */

/* Joined by kind, the blocks are the parts. */
static void check_blocks(const ead_message_state *state, const ead_choice *choice, const ead_text parts[3]) {
    const ead_block_view view = ead_blocks_view(&state->blocks);
    char joined[3][256] = {""};
    memset(block_kinds, 0, sizeof block_kinds);
    ead_message_block b;
    for (size_t i = 0; ead_block_at(&view, choice->parts, i, &b); i++) {
        list_call(joined[b.kind], b.name, b.text, b.complete && b.kind == EAD_BLOCK_CALL);
        assert_true(b.complete || i + 1 == view.count);
        block_kinds[i] = "RCT"[b.kind];
    }
    for (size_t kind = 0; kind < 3; kind++)
        assert_begins(joined[kind], parts[kind], true);
}

/* `calls` is each call's name and arguments, with a semicolon after those that are complete. */
static void check_with_stop(ead_constraint c, const char *stop, const char *text, const char *reasoning,
                            const char *content, const char *calls) {
    const ead_settings settings = {.constraint = c, .stop = &stop, .n_stop = stop != NULL};
    ead_message_state state = {.settings = &settings};
    assert_int_equal(ead_grammar_compile(&c, NULL, &state.grammar, NULL), EAD_OK);
    assert_true(ead_message_reserve(&state, 0));
    size_t shown[3] = {0};
    for (bool finished = false; !finished; text++) {
        finished = !*text || state.transcript.stop;
        assert_int_equal(finished ? ead_message_close(&state, NULL)
                                  : ead_message_add(&state, (ead_str){text, 1}, true, NULL),
                         EAD_OK);
        ead_choice choice;
        ead_message_show(&state, &choice);
        ead_message m = ead_choice_message(NULL, &choice);
        char listed[256] = "";
        for (ead_tool_call call; ead_next_tool_call(&m.calls, &call);)
            list_call(listed, call.name, call.arguments, call.complete);
        const ead_text parts[] = {m.reasoning, m.content, {listed, strlen(listed)}};
        check_blocks(&state, &choice, parts);
        for (size_t i = 0; i < 3; i++) {
            assert_begins((const char *[]){reasoning, content, calls}[i], parts[i], finished);
            assert_true(parts[i].size >= shown[i]);
            shown[i] = parts[i].size;
        }
    }
    ead_message_free(&state);
    ead_grammar_free(state.grammar);
}

static void check(ead_constraint c, const char *text, const char *reasoning, const char *content,
                  const char *calls) {
    check_with_stop(c, NULL, text, reasoning, content, calls);
}

static void reasoning_is_split_off_only_where_it_may_be(void **state) {
    (void)state;
    const ead_constraint allowed = {.reasoning = EAD_REASONING_ALLOWED},
                         open = {.reasoning = EAD_REASONING_OPEN};
    check((ead_constraint){0}, " <think>a</think> b ", "", " <think>a</think> b ", "");
    check(allowed, "\n<think>\na < b </th\n</think>\n\nyes </think> ", "a < b </th", "yes </think> ", "");
    check(allowed, " <thin> x", "", " <thin> x", "");
    check(allowed, "<thi", "", "<thi", "");
    check(allowed, "a<think>b</think>", "", "a<think>b</think>", "");
    check(allowed, "<think>cut </thi", "cut </thi", "", "");
    check(open, "a\n</think>b", "a", "b", "");
    check(open, "</think>", "", "", "");
    check((ead_constraint){.reasoning = EAD_REASONING_OPEN, .regex = " b"}, "a</think>\n\n b", "a", " b", "");
}

static void hermes_calls_follow_any_text(void **state) {
    (void)state;
    ead_constraint c = {.tools = TOOLS,
                        .tool_format = EAD_TOOLS_HERMES,
                        .reasoning = EAD_REASONING_ALLOWED,
                        .parallel_tool_calls = true};
    check(c, "a <tool> b\n" HERMES("add", "{\"a\": {}}") "\n" HERMES("add_all", "{}"), "", "a <tool> b",
          "add{\"a\": {}};add_all{};");
    assert_string_equal(block_kinds, "CTT");
    check(c, HERMES("add", "{\"s\": \"}\\\"\\\\\", \"t\": {\"name\": \"x\"}}"), "", "",
          "add{\"s\": \"}\\\"\\\\\", \"t\": {\"name\": \"x\"}};");
    check(c, "<think>" HERMES("add", "{}") "</think>no <tool_ca", HERMES("add", "{}"), "no <tool_ca", "");
    check(c, "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1", "", "", "add{\"a\": 1");
    c.json_schema = "{}";
    check(c, "\"<tool_call>\"", "", "\"<tool_call>\"", "");
    check(c, HERMES("add", "{}"), "", "", "add{};");
}

static void a_llama_call_names_a_known_tool(void **state) {
    (void)state;
    ead_constraint c = {.tools = TOOLS, .tool_format = EAD_TOOLS_LLAMA3};
    check(c, LLAMA("add_all", "{\"a\": 1}"), "", "", "add_all{\"a\": 1};");
    check(c, LLAMA("add_a", "{}"), "", LLAMA("add_a", "{}"), "");
    check(c, "{\"name\": \"add\"}", "", "{\"name\": \"add\"}", "");
    c.tool_choice = EAD_CALL_NONE;
    check(c, LLAMA("add", "{}"), "", LLAMA("add", "{}"), "");
}

static void a_stop_string_cuts_only_the_answer(void **state) {
    (void)state;
    ead_constraint c = {.tools = TOOLS, .tool_format = EAD_TOOLS_HERMES, .reasoning = EAD_REASONING_OPEN};
    check_with_stop(c, "2+2", "Is 2+2 4?</think>Yes, 2+2 is", "Is 2+2 4?", "Yes, ", "");
    check_with_stop(c, "\n", "a\nb\n</think>\n\nc\nd", "a\nb", "c", "");
    check_with_stop(c, "}", "</think>" HERMES("add", "{\"s\": \"}\"}"), "", "", "add{\"s\": \"}\"};");
    check_with_stop(c, "a<", "</think>a" HERMES("add", "{}"), "", "a", "add{};");
    check_with_stop(c, "<to ", "</think>a<to b", "", "a", "");
    check_with_stop(c, "bc", "</think>ab", "", "ab", "");
    c.grammar = 1;
    check_with_stop(c, "2+2", "Is 2+2 4?</think>Yes", "Is", "", "");
}

static void harmony_has_a_header_for_each_part(void **state) {
    (void)state;
#define NEXT "<|end|><|start|>assistant"
    ead_constraint c = {.tool_format = EAD_TOOLS_HARMONY,
                        .reasoning = EAD_REASONING_ALLOWED,
                        .thinking_budget = EAD_NO_BUDGET};
    check(c,
          "<|channel|>analysis<|message|>a" NEXT "<|channel|>analysis<|message|>b" NEXT
          "<|channel|>final<|message|>c",
          "a\nb", "c", "");
    assert_string_equal(block_kinds, "RC");
    check(c,
          "<|channel|>commentary<|message|>a" NEXT "<|channel|>analysis<|message|>b" NEXT
          "<|channel|>final<|message|>c",
          "b", "a\nc", "");
    assert_string_equal(block_kinds, "CRC");
    check(c, "<|channel|>analysis<|message|>a" NEXT "<|chan", "a", "", "");
    check(c, "<|channel|>other<|message|>a", "", "<|channel|>other<|message|>a", "");
    c.tools = TOOLS;
    check(c,
          "<|channel|>commentary<|message|>Wait." NEXT
          "<|channel|>commentary to=functions.add <|constrain|>json<|message|>{\"a\":1}",
          "", "Wait.", "add{\"a\": 1};");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_is_split_off_only_where_it_may_be),
        cmocka_unit_test(hermes_calls_follow_any_text),
        cmocka_unit_test(a_llama_call_names_a_known_tool),
        cmocka_unit_test(a_stop_string_cuts_only_the_answer),
        cmocka_unit_test(harmony_has_a_header_for_each_part),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
