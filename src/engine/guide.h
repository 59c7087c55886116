/* Holds a sequence to its constraint and to min_tokens, by giving each of its rows a mask.
 *
 * The sequence's cursor moves only past tokens that were drawn. A draft is walked on a copy, so each row gets
 * the mask of its own prefix, and a rejected token leaves no trace.
 *
 * The calls that make drafts and masks first move the cursor past the tokens drawn since the last of them.
 * They write only the sequence's guide and its draft, so a pool's tasks may make them for different sequences
 * at once. */
#ifndef EAD_ENGINE_GUIDE_H
#define EAD_ENGINE_GUIDE_H

#include "engine/reply.h"

/* Writes the text that the constraint forces as a draft of at most `room` tokens, and returns their number.
 */
size_t ead_guide_draft(ead_sequence *s, size_t room);

/* For a drafter. The masks that it makes serve the step too. */
ead_look_ahead_fn ead_guide_look_ahead;

/* True if the next draw needs a mask. */
bool ead_guide_is_needed(const ead_sequence *s);

/* Makes the masks of such a draw and of the draft's rows, and cuts the draft at its first illegal token. */
void ead_guide_prepare(ead_sequence *s);

/* Follows ead_guide_prepare on the engine's thread. If the next draw can have no mask, the sequence fails. */
void ead_guide_check(ead_sequence *s);

/* The prepared mask after `drafted` tokens of the draft, or NULL if all tokens are allowed. */
const uint32_t *ead_guide_mask(const ead_sequence *s, size_t drafted);

/* Tokens have been appended, so the masks are out of date. */
void ead_guide_drop_masks(ead_sequence *s);

/* The sequence has finished. */
void ead_guide_free(ead_sequence *s);

#endif
