/* Strict UTF-8: no overlong forms, no surrogates, nothing above U+10FFFF. */
#ifndef EAD_BASE_UTF8_H
#define EAD_BASE_UTF8_H

#include "base/base.h"

#define EAD_UTF8_REPLACEMENT "\xEF\xBF\xBD"

/* Reads one character from size > 0 bytes. Returns its length; or 0 if the bytes end inside a
 * character that could still be valid; or -n, where one U+FFFD should replace the first n bytes. */
int ead_utf8_decode(const char *text, size_t size, uint32_t *code);

static inline bool ead_utf8_starts_character(char byte) {
    return (byte & 0xC0) != 0x80;
}

/* Writes a Unicode scalar value and returns its length. */
size_t ead_utf8_encode(uint32_t code, char out[4]);

/* Returns the length of the longest prefix made of whole, valid characters. */
size_t ead_utf8_valid_prefix(const char *text, size_t size);

#endif
