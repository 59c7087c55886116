/* Runs constraints for the Python tests: `drive_grammar TOKENIZER_FOLDER`, with a JSON object on each line of
 * stdin, and one for each on stdout.
 *
 *   in    ead_constraint's fields, with numbers for its enums
 *         "texts": lists of ids, each tried from the start
 *         "walks", "most", "thorough": random replies, which go on from the first of the texts
 *         "reads": lists of pieces of text, each read as one reply
 *   out   "error", "field", "unsupported"; or
 *         "unenforced"; "texts": {"taken", "forced", "usual", "ends"}; "walks": {"text", "ended"}; with bytes
 * in hex "reads": for each, its [reasoning, content, calls] after each piece and at its end
 */
#include <jansson.h>

#include "engine/message.h"
#include "support/grammar_walk.h"

static json_t *hex(ead_str bytes) {
    ead_buffer digits = {0};
    for (size_t i = 0; i < bytes.size; i++)
        ead_buffer_printf(&digits, "%02x", (uint8_t)bytes.data[i]);
    json_t *value = json_string(ead_buffer_view(&digits).data);
    ead_buffer_free(&digits);
    return value;
}

static size_t number(const json_t *request, const char *name, size_t otherwise) {
    const json_t *value = json_object_get(request, name);
    return value ? (size_t)json_integer_value(value) : otherwise;
}

static ead_cursor *cursor_after(const walker *w, const json_t *ids, size_t *taken) {
    ead_cursor *cursor;
    REQUIRE(ead_cursor_create(w->grammar, &cursor, NULL) == EAD_OK);
    uint32_t *mask = calloc(ead_div_up(w->vocab, 32), sizeof *mask);
    for (*taken = 0; *taken < json_array_size(ids); ++*taken) {
        if (w->thorough)
            checked_mask(w, cursor, mask);
        if (!moves(cursor, (int32_t)json_integer_value(json_array_get(ids, *taken))))
            break;
    }
    free(mask);
    return cursor;
}

static json_t *run(const walker *w, const json_t *request) {
    const json_t *given = json_object_get(request, "texts");
    json_t *texts = json_array(), *walks = json_array();
    size_t taken;
    for (size_t i = 0; i < json_array_size(given); i++) {
        ead_cursor *cursor = cursor_after(w, json_array_get(given, i), &taken);
        ead_forced forced, usual;
        REQUIRE(ead_cursor_usual(cursor, &usual, NULL) == EAD_OK);
        REQUIRE(ead_cursor_forced(cursor, &forced, NULL) == EAD_OK);
        json_array_append_new(texts,
                              json_pack("{sIsososb}", "taken", (json_int_t)taken, "usual",
                                        hex((ead_str){usual.bytes, usual.size}), "forced",
                                        hex((ead_str){forced.bytes, forced.size}), "ends", forced.ends));
        ead_cursor_free(cursor);
    }
    for (size_t seed = 0; seed < number(request, "walks", 0); seed++) {
        walker quick = *w;
        quick.thorough = false;
        ead_cursor *cursor = cursor_after(&quick, json_array_get(given, 0), &taken);
        ead_buffer text = {0};
        const bool ended = walk(w, cursor, seed, number(request, "most", 200), &text);
        json_array_append_new(walks,
                              json_pack("{sosb}", "text", hex(ead_buffer_view(&text)), "ended", ended));
        ead_buffer_free(&text);
        ead_cursor_free(cursor);
    }
    return json_pack("{soso}", "texts", texts, "walks", walks);
}

static json_t *read_reply(ead_grammar *grammar, const ead_constraint *constraint, const json_t *pieces) {
    const ead_settings settings = {.constraint = *constraint};
    ead_message_state state = {.grammar = grammar, .settings = &settings};
    REQUIRE(ead_message_reserve(&state, 0));
    json_t *steps = json_array();
    for (size_t i = 0; i <= json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        const ead_str text = {json_string_value(piece), json_string_length(piece)};
        REQUIRE((piece ? ead_message_add(&state, text, false, NULL) : ead_message_close(&state, NULL)) ==
                EAD_OK);
        ead_choice choice;
        ead_message_show(&state, &choice);
        json_t *parts = json_array();
        for (size_t k = 0; k < EAD_COUNT(choice.parts); k++)
            REQUIRE(json_array_append_new(parts, json_stringn(choice.parts[k].data, choice.parts[k].size)) ==
                    0);
        json_array_append_new(steps, parts);
    }
    ead_message_free(&state);
    return steps;
}

static json_t *answer(walker *w, const ead_token_trie *trie, const json_t *request) {
    const json_t *listed = json_object_get(request, "choices");
    const char **choices = calloc(json_array_size(listed) + 1, sizeof *choices);
    REQUIRE(choices);
    for (size_t i = 0; i < json_array_size(listed); i++)
        choices[i] = json_string_value(json_array_get(listed, i));
    const ead_constraint constraint = {
        .json_schema = json_string_value(json_object_get(request, "json_schema")),
        .regex = json_string_value(json_object_get(request, "regex")),
        .choices = choices,
        .n_choices = json_array_size(listed),
        .tools = json_string_value(json_object_get(request, "tools")),
        .tool_name = json_string_value(json_object_get(request, "tool_name")),
        .tool_choice = (ead_tool_choice)number(request, "tool_choice", EAD_CALL_AUTO),
        .tool_format = (ead_tool_format)number(request, "tool_format", EAD_TOOLS_HERMES),
        .parallel_tool_calls = json_is_true(json_object_get(request, "parallel_tool_calls")),
        .lenient = json_is_true(json_object_get(request, "lenient")),
        .grammar = number(request, "grammar", EAD_GRAMMAR),
        .reasoning = (ead_reasoning)number(request, "reasoning", EAD_REASONING_OFF),
        .thinking_budget = number(request, "thinking_budget", EAD_NO_BUDGET),
    };
    ead_error err;
    const ead_status status = ead_grammar_compile(&constraint, trie, &w->grammar, &err);
    free(choices);
    if (status != EAD_OK)
        return json_pack("{sssssb}", "error", err.message, "field", err.field, "unsupported",
                         status == EAD_ERR_UNSUPPORTED);
    w->thorough = json_is_true(json_object_get(request, "thorough"));
    json_t *result = run(w, request);
    json_object_set_new(result, "unenforced", json_string(ead_grammar_unenforced(w->grammar)));
    const json_t *given = json_object_get(request, "reads");
    json_t *reads = json_array();
    for (size_t i = 0; i < json_array_size(given); i++)
        json_array_append_new(reads, read_reply(w->grammar, &constraint, json_array_get(given, i)));
    json_object_set_new(result, "reads", reads);
    ead_grammar_free(w->grammar);
    return result;
}

int main(int argc, char **argv) {
    ead_tokenizer *tokenizer;
    ead_token_trie *trie;
    REQUIRE(argc == 2 && ead_tokenizer_from_folder(argv[1], &tokenizer, NULL) == EAD_OK);
    walker w = {.tokenizer = tokenizer, .vocab = ead_tokenizer_size(tokenizer) + 3}; /* a head is padded */
    REQUIRE(ead_token_trie_create(tokenizer, w.vocab, EAD_GRAMMAR, &trie, NULL) == EAD_OK);
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        REQUIRE(request);
        json_t *result = answer(&w, trie, request);
        REQUIRE(json_dumpf(result, stdout, 0) == 0 && putchar('\n') != EOF && fflush(stdout) == 0);
        json_decref(result);
        json_decref(request);
    }
    free(line);
    ead_token_trie_free(trie);
    ead_tokenizer_free(tokenizer);
    return 0;
}
