/* Proves that a prompt holds a conversation's text. Each text gets a mark of its own, which the template's
 * interpreter carries to every byte that it makes of that text. So the proof counts: the prompt must have as
 * many characters with that mark as the text has, white space aside. Trimming, escaping and replacing a word
 * such as /no_think pass. Dropping or cutting does not, even where the same words stand elsewhere in the
 * prompt. */
#ifndef EAD_TEXT_CHAT_PROOF_H
#define EAD_TEXT_CHAT_PROOF_H

#include "text/chat/chat.h"
#include "text/chat/messages.h"

/* Renders the messages, with the rest of `input`. If the template leaves text out, it refuses
 * with the text's name. The caller frees `out`, also on failure. */
ead_status ead_render_whole(const ead_chat *chat, const ead_message_list *messages, ead_chat_input input,
                            ead_marked_text *out, ead_error *err);

/* Whether it is data without a string or a number, such as {"ok": false}. Nothing in that carries a mark. */
bool ead_escapes_proof(const json_t *content);

#endif
