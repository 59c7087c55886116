#include "formats/text_file.h"

#include "base/file.h"
#include "base/text_decoder.h"
#include "base/utf8.h"
#include "eadem/eadem.h"

static ead_status check_utf8(ead_str text, ead_error *err) {
    const size_t valid = ead_utf8_valid_prefix(text.data, text.size);
    if (valid < text.size) {
        size_t line = 1;
        for (size_t i = 0; i < valid; i++)
            line += text.data[i] == '\n';
        return ead_fail(err, EAD_ERR_FORMAT, "line %zu is not UTF-8 (byte 0x%02X); save the text as UTF-8",
                        line, (uint8_t)text.data[valid]);
    }
    if (memchr(text.data, '\0', ead_min(2, text.size)))
        return ead_fail(err, EAD_ERR_FORMAT,
                        "is binary, UTF-32, or UTF-16 with no byte order mark; save the text as UTF-8");
    return EAD_OK;
}

ead_status ead_text_decode(ead_str bytes, ead_buffer *out, ead_error *err) {
    const size_t start = out->size;
    ead_text_decoder decoder = {0};
    const ead_status status = ead_text_decoder_add(&decoder, &bytes, true, out, err);
    ead_text_decoder_close(&decoder);
    EAD_TRY(status);
    const ead_str text = {out->data + start, out->size - start};
    EAD_TRY(check_utf8(text, err));

    const size_t mark = ead_str_starts(text, EAD_BYTE_ORDER_MARK) ? strlen(EAD_BYTE_ORDER_MARK) : 0;
    out->size = start;
    for (size_t at = mark; at < text.size; at++)
        if (text.data[at] != '\r' || text.data[at + 1] != '\n')
            out->data[out->size++] = text.data[at];
    out->data[out->size] = '\0';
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

static ead_status parse_as(json_type type, const ead_buffer *text, json_t **out, ead_error *err) {
    ead_json_fault fault;
    *out = ead_json_parse(ead_buffer_view(text), (ead_json_options){0}, &fault);
    if (*out && json_typeof(*out) == type)
        return EAD_OK;
    if (*out) {
        json_decref(*out);
        *out = NULL;
        return ead_fail(err, EAD_ERR_FORMAT, "holds other JSON where %s is needed",
                        type == JSON_ARRAY ? "a list" : "an object");
    }
    if (fault.no_memory)
        return ead_fail_nomem(err);
    return ead_fail(err, EAD_ERR_FORMAT, "invalid JSON at line %zu: %s", fault.line, fault.text);
}

ead_status ead_json_parse_object(const ead_buffer *text, json_t **out, ead_error *err) {
    return parse_as(JSON_OBJECT, text, out, err);
}

static ead_status load_as(json_type type, const char *folder, const char *name, bool optional, json_t **out,
                          ead_error *err) {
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
    if (status == EAD_OK && (status = parse_as(type, &text, out, err)) != EAD_OK)
        ead_error_prefix(err, "%s", path);
    ead_buffer_free(&text);
    return status;
}

ead_status ead_json_load(const char *folder, const char *name, bool optional, json_t **out, ead_error *err) {
    return load_as(JSON_OBJECT, folder, name, optional, out, err);
}

ead_status ead_json_load_list(const char *folder, const char *name, json_t **out, ead_error *err) {
    return load_as(JSON_ARRAY, folder, name, true, out, err);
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
