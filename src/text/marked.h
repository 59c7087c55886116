/* Text that knows which of its bytes came from a message. The template writes it and the tokenizer
 * reads it: no special token may overlap a marked span, so a user's text stays text. */
#ifndef EAD_TEXT_MARKED_H
#define EAD_TEXT_MARKED_H

#include <stdlib.h>

#include "base/buffer.h"

typedef struct {
    size_t begin, end;
} ead_span;

/* Where a byte came from. Marks above EAD_MARK_INPUT tell one piece of the input from another. */
typedef uint16_t ead_mark;
enum { EAD_MARK_NONE, EAD_MARK_INPUT, EAD_LAST_MARK = UINT16_MAX };

/* A zeroed one is empty. Spans are not empty, ascend and do not overlap. */
typedef struct {
    ead_buffer text;
    ead_span *spans;
    ead_mark *marks; /* [n_spans] */
    size_t n_spans, spans_capacity, marks_capacity;
} ead_marked_text;

static inline void ead_marked_text_free(ead_marked_text *marked) {
    ead_buffer_free(&marked->text);
    free(marked->spans);
    free(marked->marks);
    *marked = (ead_marked_text){0};
}

#endif
