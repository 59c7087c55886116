/* Text and JSON files, however an editor saved them. */
#ifndef EAD_FORMATS_TEXT_FILE_H
#define EAD_FORMATS_TEXT_FILE_H

#include "base/json.h"

/* Appends a text file's bytes as clean UTF-8: a byte order mark is dropped, UTF-16 with one is
 * converted, and CRLF becomes LF. Any other encoding is refused with the line at fault. */
ead_status ead_text_decode(ead_str bytes, ead_buffer *out, ead_error *err);

/* Reads and decodes a file. Messages start with the path. */
ead_status ead_text_load(const char *path, ead_buffer *out, ead_error *err);

/* Parses a JSON object, which the caller releases. */
ead_status ead_json_parse_object(const ead_buffer *text, json_t **out, ead_error *err);

/* The same for the file folder/name. If `optional` and there is no such file, *out is NULL. */
ead_status ead_json_load(const char *folder, const char *name, bool optional, json_t **out, ead_error *err);

/* The same for an optional file that holds a list. */
ead_status ead_json_load_list(const char *folder, const char *name, json_t **out, ead_error *err);

#endif
