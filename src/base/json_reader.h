/* The one JSON scanner. It checks a text and hands out its tokens in turn, and it never allocates, so a
 * caller can pass over any amount of JSON in constant memory. json.h builds values from the tokens. */
#ifndef EAD_BASE_JSON_READER_H
#define EAD_BASE_JSON_READER_H

#include "base/buffer.h"

enum { EAD_JSON_DEEPEST = 2048 };

typedef enum {
    EAD_JSON_FAULT,
    EAD_JSON_OBJECT, /* its opening brace; keys and their values follow, and then EAD_JSON_CLOSE */
    EAD_JSON_ARRAY,
    EAD_JSON_CLOSE,
    EAD_JSON_KEY,
    EAD_JSON_STRING,
    EAD_JSON_INTEGER, /* a number with no fraction and no exponent, of any length */
    EAD_JSON_REAL,
    EAD_JSON_TRUE,
    EAD_JSON_FALSE,
    EAD_JSON_NULL
} ead_json_token;

/* A zeroed one with `text` set is at the start. Once the outer value has ended, `depth` is 0 again, and the
 * next token is the first of another outer value. */
typedef struct {
    ead_str text;
    size_t deepest; /* how far values may nest; 0: EAD_JSON_DEEPEST */

    size_t at, depth;
    ead_str token; /* the latest, as it is written; a string or a key lacks its quotes */

    /* A fault changes only these. So if it says that the text was `cut`, the caller may replace `text` by a
     * longer one that begins the same, and go on. */
    const char *problem;
    size_t problem_at;
    bool cut;

    bool after_value, after_key;
    uint8_t in_object[EAD_JSON_DEEPEST / 8]; /* a bit for each level */
} ead_json_reader;

ead_json_token ead_json_next(ead_json_reader *reader);

/* Passes over the rest of the value whose first token was just read. Unless NULL, `whole` gets all of the
 * value as it is written. False for a fault. */
bool ead_json_skip(ead_json_reader *reader, ead_json_token first, ead_str *whole);

/* False, with a fault, if anything but white space follows. */
bool ead_json_end(ead_json_reader *reader);

/* Sets a fault of the caller's own at the latest token, and returns false. */
bool ead_json_reject(ead_json_reader *reader, const char *problem);

/* Writes what a string's or a key's token means, and returns its size, which is at most the token's. `out`
 * may be where the token lies. Half a surrogate pair becomes U+FFFD. */
size_t ead_json_unescape(ead_str token, char *out);

/* Adds a valid value's text without the white space between its tokens. */
void ead_json_add_compact(ead_buffer *out, ead_str value);

typedef struct {
    bool no_memory, too_deep;
    size_t position, line, column; /* in bytes from 0, in lines from 1 and in characters from 1 */
    char text[128];
    char keys[2][49]; /* from ead_json_parse: those of the two outer objects that hold the fault, or empty */
} ead_json_fault;

/* Describes the reader's fault. If it has none, memory has run out. */
ead_json_fault ead_json_describe(const ead_json_reader *reader);

#endif
