/* Times the masks along one reply, for masks.py: `masks TOKENIZER_FOLDER SETTING CONSTRAINT ID...`.
 * Prints microseconds: a line for the trie and the compilation, a line of masks with the grammar new, and a
 * line for the same reply again. */
#include "grammar_bench.h"

static void print_since(double start) {
    printf("%.2f ", microseconds() - start);
}

static void follow(ead_grammar *grammar, char **ids, uint32_t *mask) {
    ead_cursor *cursor;
    check(ead_cursor_create(grammar, &cursor, &error));
    for (bool allowed = true;; ids++) {
        const double start = microseconds();
        check(ead_cursor_mask(cursor, mask, &error));
        print_since(start);
        if (!*ids)
            break;
        check(ead_cursor_advance(cursor, (int32_t)strtol(*ids, NULL, 10), &allowed, &error));
        check(allowed ? EAD_OK
                      : ead_fail(&error, EAD_ERR_ARG, "the constraint does not allow token %s", *ids));
    }
    putchar('\n');
    ead_cursor_free(cursor);
}

int main(int argc, char **argv) {
    if (argc < 4)
        check(ead_fail(&error, EAD_ERR_ARG,
                       "usage: masks TOKENIZER_FOLDER json_schema|regex|tools TEXT ID..."));
    const ead_constraint constraint = {
        .json_schema = strcmp(argv[2], "json_schema") == 0 ? argv[3] : NULL,
        .regex = strcmp(argv[2], "regex") == 0 ? argv[3] : NULL,
        .tools = strcmp(argv[2], "tools") == 0 ? argv[3] : NULL,
        .tool_format = EAD_TOOLS_HERMES,
    };
    ead_tokenizer *tokenizer;
    ead_token_trie *trie;
    ead_grammar *grammar;
    check(ead_tokenizer_from_folder(argv[1], &tokenizer, &error));
    const size_t vocab = ead_tokenizer_size(tokenizer);
    double start = microseconds();
    check(ead_token_trie_create(tokenizer, vocab, EAD_GRAMMAR, &trie, &error));
    print_since(start);
    start = microseconds();
    check(ead_grammar_compile(&constraint, trie, &grammar, &error));
    print_since(start);
    putchar('\n');

    uint32_t *mask = calloc(ead_div_up(vocab, 32), sizeof *mask);
    check(mask ? EAD_OK : ead_fail_nomem(&error));
    follow(grammar, argv + 4, mask);
    follow(grammar, argv + 4, mask);
    free(mask);
    ead_grammar_free(grammar);
    ead_token_trie_free(trie);
    ead_tokenizer_free(tokenizer);
    return 0;
}
