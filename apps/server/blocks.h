/* A choice as ordered blocks, each of which begins, grows and ends. A stream visits only what is new, so an
 * event costs no more than its own length. */
#ifndef EAD_SERVER_BLOCKS_H
#define EAD_SERVER_BLOCKS_H

#include "job.h"

typedef struct {
    size_t choice, index;
    size_t call;     /* how many calls came before it */
    size_t first_id; /* the choice's ids from here to block.n_ids made it */
    ead_message_block block;
    ead_text news; /* what its text has gained since the last visit */
    bool begins, ends;
} block_visit;

/* Gives the next block that has begun, grown or ended since `at` last passed it. `finished` says that the
 * choice had when it was last read. */
bool next_block(const job *j, size_t choice, bool finished, block_cursor *at, block_visit *out);

/* Writes `before` and the id of the visited call, in quotes. Templates may print it, so it follows from the
 * request, as the reply does. */
void write_call_id(ead_buffer *out, const char *before, const job *j, const block_visit *visit);

/* Writes the members that our extensions add to a reply of one choice: the seed, and any ids that were asked
 * for. */
void write_extensions(ead_buffer *out, const job *j, const ead_choice *finished);

#endif
