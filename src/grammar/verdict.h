/* What can be said of a string's next tokens without trying each. */
#ifndef EAD_GRAMMAR_VERDICT_H
#define EAD_GRAMMAR_VERDICT_H

#include "grammar/trie.h"
#include "grammar/value.h"

/* All of a slice's tokens with up to `characters` are allowed. If it is exact, none of the others is. */
typedef struct {
    uint32_t characters;
    bool exact;
} ead_verdict;

#define EAD_ALL_TOKENS ((ead_verdict){EAD_UNBOUNDED, true})
#define EAD_NO_TOKENS ((ead_verdict){0, true})
#define EAD_UNSURE ((ead_verdict){0, false})

/* For a place between two characters of a string or a raw answer, were each character of the slice to stand
 * for itself. */
ead_verdict ead_value_judge(const ead_token_trie *trie, ead_frames *m, const ead_value *p,
                            const ead_slice *slice);

/* Far from its bounds, a text behaves the same at many places, as far as a short token can tell. This
 * rewrites the place's frames to those of one such place, so that they share a mask. */
void ead_value_blur(ead_frames *m, const ead_value *p);

#endif
