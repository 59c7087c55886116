/* The input is a template and, after a NUL, a JSON object of marked variables. Without those it gets a
 * small conversation. Beside crashes, this looks for output that breaks the promises of marked.h. */
#include "base/utf8.h"
#include "text/template/template.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char conversation[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" Hi \\u00e9\\n\"},"
    " {\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"f\", \"arguments\": {\"x\": [1, 0.5, "
    "null]}}]}],"
    " \"s\": \"a b\", \"n\": 3, \"l\": [3, 1, 2], \"d\": {\"b\": 1, \"a\": true}}";

static void check(const ead_marked_text *out, size_t limit) {
    const char *text = out->text.data;
    size_t size = out->text.size;
    if (size > limit || text[size] != '\0' || ead_utf8_valid_prefix(text, size) != size)
        abort();
    for (size_t i = 0; i < out->n_spans; i++) {
        ead_span span = out->spans[i];
        if (span.begin >= span.end || span.end > size || (i && span.begin <= out->spans[i - 1].end) ||
            (text[span.begin] & 0xC0) == 0x80 || (text[span.end] & 0xC0) == 0x80)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *bytes = (const char *)data;
    size_t source_size = strnlen(bytes, size);
    ead_template *compiled;
    ead_error err;
    if (ead_template_compile((ead_str){bytes, source_size}, &compiled, &err) != EAD_OK)
        return 0;
    json_t *variables =
        source_size < size ? json_loadb(bytes + source_size + 1, size - source_size - 1, JSON_ALLOW_NUL, NULL)
                           : NULL;
    if (!variables)
        variables = json_loads(conversation, 0, NULL);

    /* Limits this low are met often, and keep each run short. */
    ead_template_input input = {.marked = variables, .now = 1709623629, .limits = {50000, 1 << 20, 1 << 16}};
    ead_marked_text out = {0};
    if (ead_template_render(compiled, &input, &out, &err) == EAD_OK)
        check(&out, input.limits.output);
    ead_marked_text_free(&out);
    json_decref(variables);
    ead_template_free(compiled);
    return 0;
}
