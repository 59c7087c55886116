/* Runs schemas and their instances, for maskbench.py: `maskbench TOKENIZER_FOLDER strict|lenient masks|none`.
 *
 * Each line of stdin is a JSON array of strings: a schema, and then its instances. Each gets a line of
 * stdout, with "error", or with "compile" and "masks" in microseconds, "unenforced", and for each instance
 * "outcomes": "refused" if a token was, "open" if all were taken but the value cannot end there, or
 * "accepted". */
#include "base/json.h"
#include "grammar_bench.h"

typedef struct {
    ead_tokenizer *tokenizer;
    ead_token_trie *trie;
    bool lenient;
    uint32_t *mask; /* NULL if masks are not made */
} mask_bench;

/* As in MaskBench, a token's time is that of its mask and of taking it. */
static const char *follow(const mask_bench *b, ead_grammar *grammar, ead_str text, json_t **times) {
    ead_id_list ids = {0};
    ead_cursor *cursor;
    const ead_encode_options plain = {.plain = &(ead_span){0, text.size}, .n_plain = 1};
    check(ead_tokenizer_encode(b->tokenizer, text, &plain, &ids, &error));
    check(ead_cursor_create(grammar, &cursor, &error));
    bool allowed = true;
    for (size_t i = 0; allowed && i < ids.count; i++) {
        const double start = microseconds();
        allowed = !b->mask || ead_cursor_mask(cursor, b->mask, &error) == EAD_OK;
        if (allowed)
            check(ead_cursor_advance(cursor, ids.data[i], &allowed, &error));
        if (b->mask) {
            ead_json_append(times, json_integer((json_int_t)(microseconds() - start + 0.5)));
            allowed &= ead_mask_has(b->mask, ids.data[i]);
        }
    }
    size_t n_ends;
    const int32_t *ends = ead_tokenizer_end_ids(b->tokenizer, &n_ends);
    check(n_ends ? EAD_OK : ead_fail(&error, EAD_ERR_ARG, "the tokenizer has no end token"));
    bool ended = false;
    if (allowed)
        check(ead_cursor_advance(cursor, ends[0], &ended, &error));
    ead_cursor_free(cursor);
    free(ids.data);
    return ended ? "accepted" : allowed ? "open" : "refused";
}

static json_t *run(const mask_bench *b, const json_t *texts) {
    const ead_constraint constraint = {.json_schema = json_string_value(json_array_get(texts, 0)),
                                       .lenient = b->lenient};
    ead_grammar *grammar;
    const double start = microseconds();
    if (ead_grammar_compile(&constraint, b->trie, &grammar, &error) != EAD_OK)
        return json_pack("{ss}", "error", error.message);
    const double took = microseconds() - start;
    json_t *outcomes = json_array(), *times = json_array();
    for (size_t i = 1; i < json_array_size(texts); i++)
        ead_json_append(&outcomes,
                        json_string(follow(b, grammar, ead_json_str(json_array_get(texts, i)), &times)));
    json_t *result = json_pack("{sfsssoso}", "compile", took, "unenforced", ead_grammar_unenforced(grammar),
                               "outcomes", outcomes, "masks", times);
    ead_grammar_free(grammar);
    return result;
}

int main(int argc, char **argv) {
    if (argc != 4)
        check(ead_fail(&error, EAD_ERR_ARG, "usage: maskbench TOKENIZER_FOLDER strict|lenient masks|none"));
    mask_bench b = {.lenient = strcmp(argv[2], "lenient") == 0};
    check(ead_tokenizer_from_folder(argv[1], &b.tokenizer, &error));
    const size_t vocab = ead_tokenizer_size(b.tokenizer);
    check(ead_token_trie_create(b.tokenizer, vocab, EAD_GRAMMAR, &b.trie, &error));
    if (strcmp(argv[3], "masks") == 0) {
        b.mask = calloc(ead_div_up(vocab, 32), sizeof *b.mask);
        check(b.mask ? EAD_OK : ead_fail_nomem(&error));
    }
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *texts;
        check(ead_json_parse_argument(ead_str_of(line), (ead_json_options){0}, "a line", &texts, &error));
        json_t *result = run(&b, texts);
        char *text = ead_json_dump(result);
        check(text ? EAD_OK : ead_fail_nomem(&error));
        puts(text);
        fflush(stdout);
        free(text);
        json_decref(result);
        json_decref(texts);
    }
    free(line);
    free(b.mask);
    ead_token_trie_free(b.trie);
    ead_tokenizer_free(b.tokenizer);
    return 0;
}
