/* Holds a sequence to its constraint and to min_tokens, by giving each of its rows a mask.
 *
 * The sequence's cursor moves only past tokens that were drawn. A draft is walked on a copy, so each row gets
 * the mask of its own prefix, and a rejected token leaves no trace. */
#ifndef EAD_ENGINE_GUIDE_H
#define EAD_ENGINE_GUIDE_H

#include "engine/reply.h"

/* Writes the text that the constraint forces as a draft of at most `room` tokens, and returns their number.
 */
size_t ead_guide_draft(ead_sequence *s, size_t room);

/* For a drafter. The masks that it makes serve the step too. */
ead_look_ahead_fn ead_guide_look_ahead;

/* Makes the masks of the next draw and the draft's rows, and cuts the draft at its first illegal token. If
 * the next draw can have no mask, the sequence fails. */
void ead_guide_prepare(ead_sequence *s);

/* The prepared mask after `drafted` tokens of the draft, or NULL if all tokens are allowed. */
const uint32_t *ead_guide_mask(const ead_sequence *s, size_t drafted);

/* Moves past the token that was appended last. */
void ead_guide_advance(ead_sequence *s);

/* The sequence has finished. */
void ead_guide_free(ead_sequence *s);

#endif
