/* Guesses from a prompt's ids where later requests will part from it. Recurrent state cannot be wound back,
 * so it must be saved there while the prompt is computed. */
#ifndef EAD_ENGINE_MARKS_H
#define EAD_ENGINE_MARKS_H

#include "engine/reply.h"

/* Marks the tables of all the reply's sequences. */
void ead_reply_mark(ead_reply *reply);

#endif
