#include "output.h"

#include "base/json_write.h"

void write_value(ead_buffer *out, const char *before, json_t *value) {
    ead_buffer_add_text(out, before);
    ead_json_write(out, value);
    json_decref(value);
}

void write_string(ead_buffer *out, const char *before, ead_str text) {
    ead_buffer_add_text(out, before);
    ead_json_write_string(out, text, false);
}

void write_ids(ead_buffer *out, const char *before, const int32_t *ids, size_t count) {
    ead_buffer_add_text(out, before);
    ead_json_write_ids(out, ids, count);
}

void write_text(ead_buffer *out, const char *before, ead_text text) {
    write_string(out, before, (ead_str){text.data, text.size});
}

void open_event(ead_buffer *out, const char *type) {
    ead_buffer_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void close_event(ead_buffer *out, const char *last) {
    ead_buffer_printf(out, "%s}\n\n", last);
}
