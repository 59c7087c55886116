/* Fails each allocation of a trie, a compilation and a reply in turn: the masks are right or the call returns
 * EAD_ERR_NOMEM, and nothing leaks. */
#include "support/unit.h"

#include "base/hash.h"
#include "base/mix.h"
#include "grammar/grammar.h"
#include "support/faults.h"
#include "support/grammar_vocabulary.h"

#ifdef CAN_INJECT_FAULTS

static const ead_constraint constraint = {
    .json_schema =
        "{\"oneOf\": [{\"enum\": [1.5, [2]]}, {\"type\": \"string\", \"pattern\": \"^(?!b)\\\\D{33}\"}]}",
    .tools = "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"n\": {\"maximum\": 9},"
             " \"s\": {\"type\": \"array\", \"items\": {\"enum\": [1, \"a\", \"b\"]}, \"uniqueItems\": true,"
             " \"not\": {\"const\": [1]}}, \"p\": {\"type\": \"string\", \"pattern\": \"(\"}},"
             " \"additionalProperties\": {\"$ref\": \"#\"}}}}]",
    .tool_format = EAD_TOOLS_HERMES,
    .reasoning = EAD_REASONING_ALLOWED,
    .thinking_budget = EAD_NO_BUDGET,
};
static const char reply[] = "<think>é</think><tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": "
                            "[[[\"a\"]]], \"x\": {}, \"s\": [\"a\", 1, \"b\"]}}\n</tool_call>";

typedef struct {
    ead_token_trie *trie;
    ead_grammar *grammar;
    ead_cursor *cursors[2];
    uint64_t digest;
} run;

static ead_status follow(const ead_tokenizer *tokenizer, run *r) {
    EAD_TRY(ead_token_trie_create(tokenizer, ead_tokenizer_size(tokenizer), EAD_GRAMMAR, &r->trie, NULL));
    EAD_TRY(ead_grammar_compile(&constraint, r->trie, &r->grammar, NULL));
    EAD_TRY(ead_cursor_create(r->grammar, &r->cursors[0], NULL));
    EAD_TRY(ead_cursor_create(r->grammar, &r->cursors[1], NULL));
    for (const char *byte = reply; *byte; byte++) {
        uint32_t mask[16] = {0};
        ead_forced forced;
        bool allowed;
        EAD_TRY(ead_cursor_advance(r->cursors[0], (uint8_t)*byte, &allowed, NULL));
        REQUIRE(allowed);
        EAD_TRY(ead_cursor_copy(r->cursors[1], r->cursors[0], NULL));
        EAD_TRY(ead_cursor_mask(r->cursors[1], mask, NULL));
        EAD_TRY(ead_cursor_forced(r->cursors[1], &forced, NULL));
        r->digest = ead_roll(ead_roll(r->digest, XXH3_64bits(mask, sizeof mask)), forced.size);
    }
    return EAD_OK;
}

static void test_out_of_memory(void **state) {
    (void)state;
    ead_tokenizer *tokenizer = small_tokenizer();
    uint64_t wanted = 0;
    long n_failed = 0;
    bool untouched = false;
    for (long n = -1; !untouched; n++) { /* the first run fails nothing */
        run r = {0};
        const fault_holdings before = fault_held();
        fault_arm((fault_plan){FAULT_MEMORY, n, false});
        const ead_status status = follow(tokenizer, &r);
        untouched = !fault_disarm() && n >= 0;
        wanted = n < 0 ? r.digest : wanted;
        if (status == EAD_OK)
            assert_int_equal(r.digest, wanted);
        else
            assert_true(status == EAD_ERR_NOMEM && n >= 0 && !untouched);
        n_failed += status != EAD_OK;
        ead_cursor_free(r.cursors[0]);
        ead_cursor_free(r.cursors[1]);
        ead_grammar_free(r.grammar);
        ead_token_trie_free(r.trie);
        assert_false(fault_leaked_since(before));
    }
    assert_true(n_failed > 300);
    ead_tokenizer_free(tokenizer);
}

#else

static void test_out_of_memory(void **state) {
    (void)state;
    print_message("malloc can be replaced only with glibc and no sanitizer\n");
    skip();
}

#endif

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_out_of_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
