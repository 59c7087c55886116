/* Turns a file's bytes into UTF-8, a block at a time. A file that starts with UTF-16's byte order mark is
 * converted. Any other is taken to be UTF-8, and is passed on for its reader to check. */
#ifndef EAD_BASE_TEXT_DECODER_H
#define EAD_BASE_TEXT_DECODER_H

#include <iconv.h>

#include "base/buffer.h"

#define EAD_BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* A zeroed one is at the start of a file. */
typedef struct {
    uint64_t offset; /* the bytes that it has taken */
    bool converts;
    iconv_t converter;
} ead_text_decoder;

/* Appends the text of *bytes to `out`. Unless these are the file's `last`, it may leave up to three of them
 * in *bytes, which the caller gives again before the next ones. */
ead_status ead_text_decoder_add(ead_text_decoder *decoder, ead_str *bytes, bool last, ead_buffer *out,
                                ead_error *err);

/* Puts it back at the start. */
void ead_text_decoder_close(ead_text_decoder *decoder);

#endif
