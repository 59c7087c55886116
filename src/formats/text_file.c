#include "formats/text_file.h"

#include "base/file.h"
#include "base/utf8.h"
#include "eadem/eadem.h"

static uint32_t utf16_unit(ead_str bytes, size_t at, bool big_endian) {
    const uint8_t *pair = (const uint8_t *)bytes.data + at;
    return (uint32_t)pair[big_endian] | (uint32_t)pair[!big_endian] << 8;
}

static ead_status add_utf16(ead_str bytes, bool big_endian, ead_buffer *out, ead_error *err) {
    if (bytes.size % 2)
        return ead_fail(err, EAD_ERR_FORMAT, "the UTF-16 text ends inside a character");
    for (size_t at = 2; at < bytes.size; at += 2) {
        uint32_t code = utf16_unit(bytes, at, big_endian);
        if (code >> 11 == 0x1B) {
            uint32_t low = at + 2 < bytes.size ? utf16_unit(bytes, at + 2, big_endian) : 0;
            if (code >= 0xDC00 || low >> 10 != 0x37)
                return ead_fail(err, EAD_ERR_FORMAT, "invalid UTF-16 at byte %zu", at);
            code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
            at += 2;
        }
        char encoded[4];
        ead_buffer_add(out, encoded, ead_utf8_encode(code, encoded));
    }
    return EAD_OK;
}

static ead_status add_utf8(ead_str bytes, ead_buffer *out, ead_error *err) {
    size_t valid = ead_utf8_valid_prefix(bytes.data, bytes.size);
    if (valid < bytes.size) {
        size_t line = 1;
        for (size_t i = 0; i < valid; i++)
            line += bytes.data[i] == '\n';
        return ead_fail(err, EAD_ERR_FORMAT, "line %zu is not UTF-8 (byte 0x%02X); save the text as UTF-8",
                        line, (uint8_t)bytes.data[valid]);
    }
    size_t mark = ead_str_starts(bytes, "\xEF\xBB\xBF") ? 3 : 0;
    ead_buffer_add(out, bytes.data + mark, bytes.size - mark);
    return EAD_OK;
}

ead_status ead_text_decode(ead_str bytes, ead_buffer *out, ead_error *err) {
    size_t kept = out->size;
    bool big_endian = ead_str_starts(bytes, "\xFE\xFF");
    if (big_endian || ead_str_starts(bytes, "\xFF\xFE"))
        EAD_TRY(add_utf16(bytes, big_endian, out, err));
    else
        EAD_TRY(add_utf8(bytes, out, err));
    ead_buffer_add(out, "", 0);
    if (out->failed)
        return ead_fail_nomem(err);
    if (memchr(out->data + kept, '\0', ead_min(2, out->size - kept)))
        return ead_fail(err, EAD_ERR_FORMAT,
                        "is binary, UTF-32, or UTF-16 with no byte order mark; save the text as UTF-8");

    for (size_t at = kept; at < out->size; at++)
        if (out->data[at] != '\r' || out->data[at + 1] != '\n')
            out->data[kept++] = out->data[at];
    out->data[out->size = kept] = '\0';
    return EAD_OK;
}

ead_status ead_text_load(const char *path, ead_buffer *out, ead_error *err) {
    ead_file file;
    EAD_TRY(ead_file_open(path, &file, err));
    ead_status status = ead_text_decode((ead_str){(const char *)file.bytes, file.size}, out, err);
    if (status != EAD_OK)
        ead_error_prefix(err, "%s", path);
    ead_file_close(&file);
    return status;
}

ead_status ead_json_parse_object(const ead_buffer *text, json_t **out, ead_error *err) {
    ead_json_fault fault;
    *out = ead_json_parse(ead_buffer_view(text), (ead_json_options){0}, &fault);
    if (json_is_object(*out))
        return EAD_OK;
    if (*out) {
        json_decref(*out);
        *out = NULL;
        return ead_fail(err, EAD_ERR_FORMAT, "holds other JSON where an object is needed");
    }
    if (fault.no_memory)
        return ead_fail_nomem(err);
    return ead_fail(err, EAD_ERR_FORMAT, "invalid JSON at line %zu: %s", fault.line, fault.text);
}

ead_status ead_json_load(const char *folder, const char *name, bool optional, json_t **out, ead_error *err) {
    *out = NULL;
    char path[EAD_PATH_MAX];
    EAD_TRY(ead_path_join(path, folder, name, err));
    ead_path_kind kind = EAD_PATH_OTHER;
    if (optional)
        EAD_TRY(ead_path_find(path, &kind, err));
    if (kind == EAD_PATH_ABSENT)
        return EAD_OK;
    ead_buffer text = {0};
    ead_status status = ead_text_load(path, &text, err);
    if (status == EAD_OK && (status = ead_json_parse_object(&text, out, err)) != EAD_OK)
        ead_error_prefix(err, "%s", path);
    ead_buffer_free(&text);
    return status;
}

ead_status ead_decode_text_file(const void *bytes, size_t size, char **text, size_t *text_size,
                                ead_error *err) {
    ead_buffer buffer = {0};
    ead_status status = ead_text_decode((ead_str){size ? bytes : "", size}, &buffer, err);
    if (status != EAD_OK)
        ead_buffer_free(&buffer);
    *text = buffer.data;
    *text_size = buffer.size;
    return status;
}
