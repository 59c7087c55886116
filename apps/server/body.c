/* Parses a request's body, and says in which field and entry it went wrong. */
#include <string.h>

#include "exchange.h"

enum { MOST_DEPTH = 64, LONGEST_KEY = 48, BYTES_PER_CONTAINER = 16 };

/* The keys of the two outer objects, at some place in a text. */
typedef struct {
    char keys[2][LONGEST_KEY + 1];
    size_t containers; /* arrays and objects: once parsed, an empty one takes 75 times its text */
    bool too_deep;
} place;

/* Stops early where the text is nested too deeply. The text need not be valid. */
static place find_place(const char *bytes, size_t size) {
    place p = {0};
    bool in_object[MOST_DEPTH + 1] = {false}, wants_key = false;
    size_t depth = 0;
    for (size_t at = 0; at < size; at++) {
        const char byte = bytes[at];
        if (byte == '"') {
            const size_t start = ++at;
            while (at < size && bytes[at] != '"')
                at += bytes[at] == '\\' ? 2 : 1;
            if (wants_key && depth <= 2 && at < size) {
                p.keys[1][0] = '\0';
                snprintf(p.keys[depth - 1], sizeof p.keys[0], "%.*s",
                         (int)(at - start < LONGEST_KEY ? at - start : LONGEST_KEY), bytes + start);
            }
            wants_key = false;
        } else if (byte == '{' || byte == '[') {
            if ((p.too_deep = depth == MOST_DEPTH))
                break;
            p.containers++;
            wants_key = in_object[++depth] = byte == '{';
        } else if ((byte == '}' || byte == ']') && depth) {
            if (--depth < 2)
                p.keys[depth][0] = '\0';
            wants_key = false;
        } else if (byte == ',') {
            wants_key = in_object[depth];
        }
    }
    return p;
}

static void explain(exchange *x, const char *bytes, const json_error_t *fault) {
    const place p = find_place(bytes, fault->position > 0 ? (size_t)fault->position : 0);
    char where[3 * LONGEST_KEY] = "";
    if (p.keys[1][0])
        snprintf(where, sizeof where, ", in the entry '%s' of '%s'", p.keys[1], p.keys[0]);
    else if (p.keys[0][0])
        snprintf(where, sizeof where, ", in '%s'", p.keys[0]);
    invalid(x, p.keys[0], "the body is not valid JSON at byte %d%s: %s", fault->position, where, fault->text);
}

bool admit_json(exchange *x, const char *param, const char *bytes, size_t size) {
    const place p = find_place(bytes, size);
    if (p.too_deep)
        return invalid(x, param ? param : p.keys[0], "the body's JSON is nested more than %d deep",
                       MOST_DEPTH);
    const size_t most = x->server->options.max_body / BYTES_PER_CONTAINER;
    x->containers += p.containers;
    return x->containers <= most ||
           invalid(x, param,
                   "the body has more than %zu arrays and objects; the server's --max-body-mb raises that",
                   most);
}

json_t *parse_body(exchange *x, const char *bytes, size_t size) {
    if (size >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0) {
        bytes += 3;
        size -= 3;
    }
    if (!admit_json(x, NULL, bytes, size))
        return NULL;
    json_error_t fault;
    json_t *body = json_loadb(size ? bytes : "", size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    if (json_is_object(body))
        return body;
    if (body)
        invalid(x, NULL, "the body must be a JSON object");
    else if (!fault.text[0] || json_error_code(&fault) == json_error_out_of_memory)
        no_memory(x);
    else
        explain(x, bytes, &fault);
    json_decref(body);
    return NULL;
}
