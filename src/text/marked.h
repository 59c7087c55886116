/* Text that knows which of its bytes came from a message. The template writes it and the tokenizer
 * reads it: no special token may overlap a marked span, so a user's text stays text. */
#ifndef EAD_TEXT_MARKED_H
#define EAD_TEXT_MARKED_H

#include <stdlib.h>

#include "base/buffer.h"

typedef struct {
    size_t begin, end;
} ead_span;

/* A zeroed one is empty. Spans are not empty, ascend and do not overlap. */
typedef struct {
    ead_buffer text;
    ead_span *spans;
    size_t n_spans, spans_capacity;
} ead_marked_text;

static inline void ead_marked_text_free(ead_marked_text *marked) {
    ead_buffer_free(&marked->text);
    free(marked->spans);
    *marked = (ead_marked_text){0};
}

#endif
