/* A Jinja interpreter with the settings that transformers gives chat templates. Its output is Jinja2's,
 * or an error that names the line. A compiled template never changes, so threads may share it. */
#ifndef EAD_TEXT_TEMPLATE_H
#define EAD_TEXT_TEMPLATE_H

#include <jansson.h>

#include "text/marked.h"

typedef struct ead_template ead_template;

/* Templates arrive with the model, so nothing that they do is unbounded. */
typedef struct {
    uint64_t steps; /* one for each node visited, item handled or few bytes copied */
    size_t memory;  /* bytes of values alive at once */
    size_t output;  /* bytes of the result, or of any one string; below 2^31 */
} ead_template_limits;

#define EAD_TEMPLATE_LIMITS ((ead_template_limits){1000000000, 512u << 20, 64u << 20})

/* Bad syntax is EAD_ERR_FORMAT, and Jinja that we lack EAD_ERR_UNSUPPORTED. Copies what it needs. */
ead_status ead_template_compile(ead_str source, ead_template **out, ead_error *err);
void ead_template_free(ead_template *compiled);

/* Gives a node of the input, and all within it, a mark of its own. */
typedef struct {
    const json_t *node;
    ead_mark mark;
} ead_label;

void ead_labels_sort(ead_label *labels, size_t count);

typedef struct {
    const json_t *plain;     /* an object of variables whose text is the model's own, or NULL */
    const json_t *marked;    /* an object of variables whose text is marked, or NULL; they hide plain ones */
    const ead_label *labels; /* sorted; other nodes of `marked` have EAD_MARK_INPUT */
    size_t n_labels;
    size_t *replaced; /* NULL, or for each mark a count of the characters that `replace` takes out, spaces
                         aside */
    int64_t now;      /* seconds since 1970, which strftime_now reads as UTC */
    ead_template_limits limits;
    uint64_t
        *steps; /* NULL, or those taken by renderings that share the limit, to which this one adds its own */
} ead_template_input;

/* Fills an empty `out`, which the caller frees, also on failure. raise_exception and whatever would raise
 * in Python are EAD_ERR_ARG. A limit, or Jinja that we lack, is EAD_ERR_UNSUPPORTED. */
ead_status ead_template_render(const ead_template *compiled, const ead_template_input *input,
                               ead_marked_text *out, ead_error *err);

#endif
