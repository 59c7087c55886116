/* The order in which a message's three parts grew, as a list of blocks. It is brought up to date after each
 * token, so it never depends on when a reader looks. */
#ifndef EAD_ENGINE_BLOCKS_H
#define EAD_ENGINE_BLOCKS_H

#include "eadem/eadem.h"
#include "engine/growing_text.h"
#include "text/marked.h"

enum { EAD_BLOCK_KINDS = EAD_BLOCK_CALL + 1 };

/* The spans are within the part of its kind. */
typedef struct {
    ead_block_kind kind;
    bool complete;
    ead_span name, text;
    size_t n_ids;
} ead_block_place;

/* A zeroed one is empty. */
typedef struct {
    ead_growing_text earlier; /* the places of all blocks but the last */
    ead_block_place last;
    size_t count;
    size_t n_ids;                 /* of the reply, with the one that is being added; the owner sets it */
    size_t seen[EAD_BLOCK_KINDS]; /* bytes of each part */

    /* Where the scan of the calls' JSON stands. */
    size_t depth, n_strings, string_start;
    bool in_string, escapes;
} ead_blocks;

/* Both return false when memory runs out. The first makes room for a usual message. */
bool ead_blocks_reserve(ead_blocks *blocks);
bool ead_blocks_update(ead_blocks *blocks, const ead_text parts[EAD_BLOCK_KINDS]);

/* What another thread may read while the list grows. */
typedef struct {
    const char *earlier;
    ead_block_place last;
    size_t count;
} ead_block_view;

static inline ead_block_view ead_blocks_view(const ead_blocks *blocks) {
    return (ead_block_view){.earlier = blocks->earlier.data, .last = blocks->last, .count = blocks->count};
}

bool ead_block_at(const ead_block_view *view, const ead_text parts[EAD_BLOCK_KINDS], size_t index,
                  ead_message_block *out);

#endif
