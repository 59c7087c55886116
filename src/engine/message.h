/* A reply as a chat message. The grammar says to which part each byte of the text belongs, and translates the
 * calls. This keeps the parts, and looks for stop strings in the answer alone. */
#ifndef EAD_ENGINE_MESSAGE_H
#define EAD_ENGINE_MESSAGE_H

#include "engine/blocks.h"
#include "engine/transcript.h"
#include "grammar/grammar.h"
#include "model/model.h"

/* Whether the reply to this prompt starts inside reasoning, may start it, or has none. The constraint's tool
 * format and grammar are resolved. */
ead_reasoning ead_reasoning_after(const ead_model *model, const ead_constraint *constraint,
                                  const int32_t *prompt, size_t n_prompt);

typedef struct {
    ead_growing_text text;
    size_t solid; /* its size without the white space at its end */
    bool paused;  /* something else has come since its last byte */
} ead_message_part;

/* Set `grammar` and `settings`, and zero the rest. Without a grammar, all of the text is content. Only the
 * engine's thread may add to it or close it. */
typedef struct {
    ead_grammar *grammar;
    const ead_settings *settings;
    ead_transcript transcript;

    ead_cursor *cursor;
    size_t read, reported,
        copied; /* bytes of the text: given to the cursor, sorted by it, and put in a part */
    ead_message_part reasoning, content;
    ead_growing_text calls;
    ead_blocks blocks;
    bool closed;
} ead_message_state;

/* Reserves this many bytes for the text, and for each part. False when memory runs out. */
bool ead_message_reserve(ead_message_state *m, size_t capacity);

/* Adds a token's bytes. If `may_stop`, a stop string cuts the text and sets transcript.stop. */
ead_status ead_message_add(ead_message_state *m, ead_str bytes, bool may_stop, ead_error *err);

/* Releases what was held back. It does not touch the grammar again. */
ead_status ead_message_close(ead_message_state *m, ead_error *err);

/* Sets the choice's text and parts to what is sure so far. */
void ead_message_show(const ead_message_state *m, ead_choice *choice);

void ead_message_free(ead_message_state *m);

#endif
