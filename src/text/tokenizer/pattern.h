/* The regular expressions that cut a text into words. Tokenizers write them for Oniguruma, and the part of
 * its syntax that they use is run here, over the characters of text/characters.h. */
#ifndef EAD_TEXT_TOKENIZER_PATTERN_H
#define EAD_TEXT_TOKENIZER_PATTERN_H

#include "text/marked.h"

typedef struct ead_pattern ead_pattern;

/* With `literal`, the source stands for itself. A pattern that can match nothing at all is refused. */
ead_status ead_pattern_compile(ead_str source, bool literal, ead_pattern **out, ead_error *err);
void ead_pattern_free(ead_pattern *pattern);

/* One thread's memory for matching. It starts zeroed. */
typedef struct {
    struct ead_retreat *retreats;
    size_t capacity;
} ead_pattern_matcher;

void ead_matcher_free(ead_pattern_matcher *matcher);

/* Finds the first match at or after `from` in valid UTF-8. With none, *match is empty, at the text's end. */
ead_status ead_pattern_find(const ead_pattern *pattern, ead_pattern_matcher *matcher, ead_str text,
                            size_t from, ead_span *match, ead_error *err);

#endif
