/* eadem verify. Records may stand one to a line, be spread over lines, or be the items of one array. They are
 * read one at a time, so the file may have any size. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { BYTE_ORDER_MARK = 0xFEFF, LONGEST_RECORD = 1 << 30 };

/* JSON's punctuation is ASCII, so records can be told apart by code units, before they are decoded. */
typedef struct {
    FILE *stream;
    const char *name;
    enum { UTF8, UTF16_LITTLE, UTF16_BIG } encoding;
    size_t line;
    long open_arrays;
    text record; /* as it is in the file, after a byte order mark if it needs one */
    size_t capacity;
} reader;

static int next_unit(reader *r) {
    int unit = getc(r->stream);
    const int second = unit == EOF || r->encoding == UTF8 ? EOF : getc(r->stream);
    if (second != EOF)
        unit = r->encoding == UTF16_BIG ? unit << 8 | second : second << 8 | unit;
    r->line += unit == '\n';
    return unit;
}

/* Files that were joined may have a mark before any record. */
static bool skip_mark(reader *r, int unit) {
    if (r->encoding != UTF8)
        return unit == BYTE_ORDER_MARK;
    if (unit == 0xEF)
        return next_unit(r) == 0xBB && getc(r->stream) == 0xBF;
    if ((unit != 0xFF && unit != 0xFE) || next_unit(r) != (unit ^ 1))
        return false;
    r->encoding = unit == 0xFF ? UTF16_LITTLE : UTF16_BIG;
    return true;
}

/* Returns the first unit of the next record, or EOF. */
static int skip_separators(reader *r) {
    for (;;) {
        const int unit = next_unit(r);
        r->open_arrays += (unit == '[') - (unit == ']');
        if (!(unit > 0 && unit < 0x80 && strchr(" \t\r\n[],", unit)) && !skip_mark(r, unit))
            return unit;
    }
}

static bool keep(reader *r, int unit) {
    text *t = &r->record;
    if (t->size + 2 > r->capacity) {
        char *larger = realloc(t->data, r->capacity = r->capacity ? 2 * r->capacity : 1 << 16);
        if (!larger)
            return false;
        t->data = larger;
    }
    if (r->encoding == UTF16_BIG)
        t->data[t->size++] = (char)(unit >> 8);
    t->data[t->size++] = (char)unit;
    if (r->encoding == UTF16_LITTLE)
        t->data[t->size++] = (char)(unit >> 8);
    return true;
}

/* Keeps the object whose '{' was just read, or as much of it as there is. False when memory runs out. */
static bool read_object(reader *r) {
    r->record.size = 0;
    if (r->encoding != UTF8 && !keep(r, BYTE_ORDER_MARK))
        return false;
    size_t depth = 0;
    bool quoted = false, escaped = false;
    for (int unit = '{'; unit != EOF && r->record.size < LONGEST_RECORD - 2; unit = next_unit(r)) {
        if (quoted && unit == '\n') /* a cut line must not swallow the next record */
            break;
        if (!keep(r, unit))
            return false;
        quoted ^= unit == '"' && !escaped;
        escaped = quoted && unit == '\\' && !escaped;
        depth += !quoted && unit == '{';
        if (!quoted && unit == '}' && --depth == 0)
            break;
    }
    return true;
}

static ead_status verify_object(const reader *r, const session *s, ead_error *err) {
    text json;
    ead_status status = ead_decode_text_file(r->record.data, r->record.size, &json.data, &json.size, err);
    if (status == EAD_OK)
        status = ead_verify_record(s->engine, json.data, json.size, err);
    ead_free(json.data);
    return status;
}

static int verify_all(reader *r, const session *s) {
    size_t count = 0;
    for (int unit; (unit = skip_separators(r)) != EOF;) {
        const size_t line = r->line;
        count++;
        if (unit != '{')
            return refuse("record %zu (line %zu): not a record: it is not a JSON object", count, line);
        if (!read_object(r))
            return out_of_memory();
        if (ferror(r->stream))
            break;
        ead_error cause, err;
        const ead_status status = verify_object(r, s, &cause);
        if (status != EAD_OK) {
            snprintf(err.message, sizeof err.message, "record %zu (line %zu): %.440s", count, line,
                     cause.message);
            return report(status, &err);
        }
    }
    if (ferror(r->stream))
        return refuse("%s: %s", r->name, strerror(errno));
    if (count == 0)
        return refuse("%s holds no records", r->name);
    if (r->open_arrays != 0)
        return refuse("%s has an unmatched '[' or ']'; was it cut short?", r->name);
    printf("%zu %s\n", count, count == 1 ? "record holds" : "records hold");
    return EXIT_SUCCESS;
}

int verify_command(const options *o) {
    const bool standard = strcmp(o->records, "-") == 0;
    reader r = {standard ? stdin : fopen(o->records, "rb"), standard ? "standard input" : o->records,
                .line = 1};
    if (!r.stream)
        return refuse("%s: %s", r.name, strerror(errno));
    session s;
    int status = open_session(o, WITH_ENGINE, &s);
    if (status == EXIT_SUCCESS)
        status = verify_all(&r, &s);
    close_session(&s);
    free(r.record.data);
    if (!standard)
        fclose(r.stream);
    return status;
}
