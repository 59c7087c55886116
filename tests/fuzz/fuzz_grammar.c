/* The input is a letter and a text: 's' and a schema, 'l' and a lenient one, 'r' and a regex, or else tools,
 * with their settings in the letter's bits and their convention from the input's size. What compiles is
 * walked, which checks its masks and that it has no dead end. */
#include "base/utf8.h"
#include "support/grammar_vocabulary.h"
#include "support/grammar_walk.h"
#include "text/conventions.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static ead_constraint constraint_of(uint8_t letter, const char *text) {
    if (letter == 's' || letter == 'l')
        return (ead_constraint){.json_schema = text, .lenient = letter == 'l'};
    if (letter == 'r')
        return (ead_constraint){.regex = text};
    return (ead_constraint){
        .tools = text,
        .tool_format = (ead_tool_format)(1 + (strlen(text) + letter) % EAD_LAST_TOOL_FORMAT),
        .tool_choice = (ead_tool_choice)((letter >> 1 & 3) % 3),
        .parallel_tool_calls = true,
        .reasoning = letter & 8 ? EAD_REASONING_OPEN : EAD_REASONING_ALLOWED,
        .thinking_budget = 2,
        .regex = letter & 16 ? "[\\s\\S]{0,40}" : NULL,
    };
}

static void check_replies(const walker *w, bool is_json) {
    for (uint64_t seed = 0; seed < 2; seed++) {
        ead_cursor *cursor;
        ead_buffer reply = {0};
        REQUIRE(ead_cursor_create(w->grammar, &cursor, NULL) == EAD_OK);
        if (walk(w, cursor, seed, 30, &reply)) {
            REQUIRE(ead_utf8_valid_prefix(reply.data, reply.size) == reply.size);
            json_error_t fault;
            json_t *value = json_loadb(ead_buffer_view(&reply).data, reply.size,
                                       JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
            REQUIRE(value || !is_json || json_error_code(&fault) == json_error_null_byte_in_key ||
                    json_error_code(&fault) == json_error_numeric_overflow);
            json_decref(value);
        }
        ead_buffer_free(&reply);
        ead_cursor_free(cursor);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static ead_token_trie *trie;
    static walker w = {.thorough = true};
    if (!trie) {
        w.tokenizer = small_tokenizer();
        w.vocab = ead_tokenizer_size(w.tokenizer);
        REQUIRE(ead_token_trie_create(w.tokenizer, w.vocab, EAD_GRAMMAR, &trie, NULL) == EAD_OK);
    }
    if (size == 0)
        return 0;
    char *text = strndup((const char *)data + 1, size - 1);
    const ead_constraint constraint = constraint_of(data[0], text);
    ead_error err;
    const ead_status status = ead_grammar_compile(&constraint, trie, &w.grammar, &err);
    free(text);
    if (status == EAD_OK)
        check_replies(&w, data[0] == 's');
    else
        REQUIRE((status == EAD_ERR_ARG || status == EAD_ERR_UNSUPPORTED) && err.field[0]);
    ead_grammar_free(w.grammar);
    return 0;
}
