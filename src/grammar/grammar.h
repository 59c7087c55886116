/* From a constraint to the head's masks: which tokens may come next, so that a reply has the form asked for.
 *
 * A token is allowed if the text with its bytes added can still be completed. An end token is allowed if the
 * text is complete. Other tokens without text are allowed only in free text. These sets depend on the
 * constraint, the vocabulary and the tokens so far, and on nothing that is cached or timed. */
#ifndef EAD_GRAMMAR_GRAMMAR_H
#define EAD_GRAMMAR_GRAMMAR_H

#include "eadem/eadem.h"
#include "text/tokenizer/tokenizer.h"

/* A vocabulary, arranged for making masks. It never changes, so threads may share it. */
typedef struct ead_token_trie ead_token_trie;

/* Takes the ids below `vocab`. Borrows the tokenizer. Which special tokens are text depends on the version.
 */
ead_status ead_token_trie_create(const ead_tokenizer *tokenizer, size_t vocab, uint32_t grammar,
                                 ead_token_trie **out, ead_error *err);
void ead_token_trie_free(ead_token_trie *trie);

/* A compiled constraint, with a cache of bounded size. Threads may share it, each with cursors of its own. */
typedef struct ead_grammar ead_grammar;

/* The constraint's reasoning and tool format are resolved. What cannot be enforced, allows nothing or is past
 * a limit is refused with its path, and err->field names the setting. Borrows the trie, which may be NULL for
 * a grammar that only reads. */
ead_status ead_grammar_compile(const ead_constraint *constraint, const ead_token_trie *trie,
                               ead_grammar **out, ead_error *err);

/* The paths of what lenient schemas left free, or "". */
const char *ead_grammar_unenforced(const ead_grammar *grammar);

/* Free its cursors first. */
void ead_grammar_free(ead_grammar *grammar);

/* A place in a reply. The calls that return a status fail only when memory runs out. */
typedef struct ead_cursor ead_cursor;

/* At the start of a reply. */
ead_status ead_cursor_create(ead_grammar *grammar, ead_cursor **out, ead_error *err);
void ead_cursor_free(ead_cursor *cursor);

/* Both are of one grammar. */
ead_status ead_cursor_copy(ead_cursor *to, const ead_cursor *from, ead_error *err);

/* Moves past an id of the vocabulary if the mask allows it, and stays otherwise. Nothing follows an end. */
ead_status ead_cursor_advance(ead_cursor *cursor, int32_t id, bool *allowed, ead_error *err);

/* Writes (vocab + 31) / 32 words, as ead_head_row wants them. Also fails where too many branches are open. */
ead_status ead_cursor_mask(ead_cursor *cursor, uint32_t *allowed, ead_error *err);

/* The bytes with which every way of going on begins, as far as they fit. */
typedef struct {
    char bytes[256];
    size_t size;
    bool ends; /* only an end token can follow them */
} ead_forced;

ead_status ead_cursor_forced(ead_cursor *cursor, ead_forced *out, ead_error *err);

/* The same among the usual spellings alone, which makes a longer draft that nearly always holds. */
ead_status ead_cursor_usual(ead_cursor *cursor, ead_forced *out, ead_error *err);

/* ---- Reading a reply. A cursor either advances by tokens or reads text. ---- */

typedef enum { EAD_PART_MARKER, EAD_PART_REASONING, EAD_PART_CONTENT } ead_part;

/* Hears that the next `size` bytes of the text belong to a part; those of calls count as markers. It returns
 * false to end the reading. */
typedef bool ead_part_fn(void *user, ead_part part, size_t size);

/* Reads more of the reply's text, which is whole characters. Bytes that may begin a marker are reported only
 * once that is known, or at the `last` reading. Text that the grammar would have refused is content from
 * there on. *calls is set to what the reply's calls have gained, in the form that ead_next_tool_call reads,
 * until the next reading. */
ead_status ead_cursor_read(ead_cursor *cursor, ead_str text, bool last, ead_part_fn *report, void *user,
                           ead_str *calls, ead_error *err);

#endif
