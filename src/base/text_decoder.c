#include "base/text_decoder.h"

#include <errno.h>
#include <inttypes.h>

static ead_status open_converter(ead_text_decoder *d, ead_error *err) {
    d->converter = iconv_open("UTF-8", "UTF-16");
    d->converts = (intptr_t)d->converter != -1;
    if (d->converts)
        return EAD_OK;
    if (errno == ENOMEM)
        return ead_fail_nomem(err);
    return ead_fail(err, EAD_ERR_UNSUPPORTED,
                    "this system's iconv cannot read UTF-16; save the text as UTF-8");
}

/* Returns 0, or errno's value for the character at which it stopped. */
static int convert(ead_text_decoder *d, ead_str *bytes, ead_buffer *out) {
    char block[4096], *from = (char *)bytes->data;
    int code = E2BIG;
    while (code == E2BIG) {
        char *to = block;
        size_t room = sizeof block;
        code = iconv(d->converter, &from, &bytes->size, &to, &room) == (size_t)-1 ? errno : 0;
        ead_buffer_add(out, block, sizeof block - room);
    }
    d->offset += (uint64_t)(from - bytes->data);
    bytes->data = from;
    return code;
}

ead_status ead_text_decoder_add(ead_text_decoder *d, ead_str *bytes, bool last, ead_buffer *out,
                                ead_error *err) {
    const bool at_start = d->offset == 0 && !d->converts;
    if (at_start && bytes->size < 2 && !last)
        return EAD_OK;
    if (at_start && (ead_str_starts(*bytes, "\xFF\xFE") || ead_str_starts(*bytes, "\xFE\xFF")))
        EAD_TRY(open_converter(d, err));
    int code = 0;
    if (d->converts) {
        code = convert(d, bytes, out);
    } else {
        ead_buffer_add(out, bytes->data, bytes->size);
        d->offset += bytes->size;
        bytes->size = 0;
    }
    if (out->failed)
        return ead_fail_nomem(err);
    if (code == EILSEQ)
        return ead_fail(err, EAD_ERR_FORMAT, "invalid UTF-16 at byte %" PRIu64, d->offset);
    return code && last ? ead_fail(err, EAD_ERR_FORMAT, "the UTF-16 text ends inside a character") : EAD_OK;
}

void ead_text_decoder_close(ead_text_decoder *d) {
    if (d->converts)
        iconv_close(d->converter);
    *d = (ead_text_decoder){0};
}
