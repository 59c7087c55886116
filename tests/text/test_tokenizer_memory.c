/* Fails each allocation of a load and an encoding in turn: the result is right or is EAD_ERR_NOMEM, and
 * nothing leaks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/faults.h"
#include "text/tokenizer/parts.h"

#ifdef CAN_INJECT_FAULTS

/* Both files hold these tokens: <s>, a, aa, ▁, é, <b>. */
static char json[] =
    "{\"added_tokens\": [{\"id\": 0, \"content\": \"<s>\", \"special\": true}, {\"id\": 5, \"content\": "
    "\"<b>\"}],"
    " \"normalizer\": {\"type\": \"NFC\"},"
    " \"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": [{\"type\": \"Digits\"},"
    "  {\"type\": \"Metaspace\", \"replacement\": \"▁\"}]},"
    " \"post_processor\": {\"type\": \"TemplateProcessing\", \"special_tokens\": {\"s\": {\"ids\": [0]}},"
    "  \"single\": [{\"SpecialToken\": {\"id\": \"s\"}}, {\"Sequence\": {}}]},"
    " \"model\": {\"vocab\": {\"a\": 1, \"aa\": 2, \"▁\": 3, \"é\": 4}, \"merges\": [\"a a\"]}}";

#define U32(byte) byte "\0\0\0"
#define U64(byte) byte "\0\0\0\0\0\0\0"
#define ARRAY(kind) U32("\x09") U32(kind) U64("\6")

// clang-format off
static const char gguf_bytes[] = "GGUF" U32("\3") U64("\0") U64("\4")
    U64("\x14") "tokenizer.ggml.model" U32("\x08") U64("\5") "llama"
    U64("\x15") "tokenizer.ggml.tokens" ARRAY("\x08")
        U64("\3") "<s>" U64("\1") "a" U64("\2") "aa" U64("\3") "▁" U64("\2") "é" U64("\3") "<b>"
    U64("\x19") "tokenizer.ggml.token_type" ARRAY("\0") "\3\1\1\1\1\4"
    U64("\x15") "tokenizer.ggml.scores" ARRAY("\0") "\0\1\2\3\4\5";
// clang-format on

static ead_status load_json(ead_tokenizer **out) {
    json_t *const configs[EAD_N_CONFIGS] = {0};
    ead_buffer text = {.data = json, .size = sizeof json - 1}; /* with no escapes, it stays as it is */
    return ead_tokenizer_from_json(&text, configs, out, NULL);
}

static ead_status load_gguf(ead_tokenizer **out) {
    ead_tensor_list tensors = {0};
    ead_gguf *gguf;
    EAD_TRY(ead_gguf_parse(gguf_bytes, sizeof gguf_bytes - 1, &tensors, &gguf, NULL));
    ead_status status = ead_tokenizer_from_gguf(gguf, out, NULL);
    ead_gguf_free(gguf);
    return status;
}

static void fail_each_allocation(ead_status (*load)(ead_tokenizer **)) {
    enum { N_LETTERS = 60 }; /* a word long enough for the heap */
    char text[128] = "é\u0345\u0301 a<b>";
    memset(text + strlen(text), 'a', N_LETTERS);
    int32_t wanted[7 + N_LETTERS / 2] = {0, 3, 4, 3, 1, 5, 3};
    for (size_t i = 7; i < EAD_COUNT(wanted); i++)
        wanted[i] = 2;
    ead_encode_options options = {.add_bos = true, .plain = &(ead_span){0, 8}, .n_plain = 1};

    long n_failed = 0;
    bool untouched = false;
    for (long n = 0; !untouched; n++) {
        ead_tokenizer *tokenizer = NULL;
        ead_id_list ids = {0};
        const fault_holdings before = fault_held();
        fault_arm((fault_plan){FAULT_MEMORY, n, false});
        ead_status status = load(&tokenizer);
        if (status == EAD_OK)
            status = ead_tokenizer_encode(tokenizer, ead_str_of(text), &options, &ids, NULL);
        untouched = !fault_disarm();
        if (untouched) {
            assert_int_equal(status, EAD_OK);
            assert_int_equal(ids.count, EAD_COUNT(wanted));
            assert_memory_equal(ids.data, wanted, sizeof wanted);
        } else {
            assert_int_equal(status, EAD_ERR_NOMEM);
            assert_int_equal(ids.count, 0);
            n_failed++;
        }
        free(ids.data);
        ead_tokenizer_free(tokenizer);
        assert_false(fault_leaked_since(before));
    }
    assert_true(n_failed > 20);
}

static void test_out_of_memory(void **state) {
    (void)state;
    fail_each_allocation(load_json);
    fail_each_allocation(load_gguf);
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
