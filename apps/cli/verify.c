/* eadem verify. Records may stand one to a line, be spread over lines, or be the items of one array. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

/* Returns the end of the JSON object that starts at `at`, or `end` if it is not closed. */
static const char *skip_object(const char *at, const char *end) {
    size_t depth = 0;
    for (bool quoted = false; at < end; at++) {
        if (quoted && *at == '\\' && at + 1 < end)
            at++;
        else if (*at == '"')
            quoted = !quoted;
        else if (quoted && *at == '\n') /* a cut line must not swallow the next record */
            return at;
        else if (!quoted && *at == '{')
            depth++;
        else if (!quoted && *at == '}' && --depth == 0)
            return at + 1;
    }
    return end;
}

static int verify_all(const options *o, const session *s, text records) {
    const char *at = records.data, *end = at + records.size;
    size_t count = 0, line = 1;
    while (at < end) {
        if (*at && strchr(" \t\r\n[],", *at)) {
            line += *at++ == '\n';
            continue;
        }
        const char *next = *at == '{' ? skip_object(at, end) : end;
        ead_error cause, err;
        const ead_status status = ead_verify_record(s->engine, at, (size_t)(next - at), &cause);
        count++;
        if (status != EAD_OK) {
            snprintf(err.message, sizeof err.message, "record %zu (line %zu): %.440s", count, line,
                     cause.message);
            return report(status, &err);
        }
        for (; at < next; at++)
            line += *at == '\n';
    }
    if (count == 0)
        return refuse("%s holds no records", o->records);
    printf("%zu %s\n", count, count == 1 ? "record holds" : "records hold");
    return EXIT_SUCCESS;
}

int verify_command(const options *o) {
    text records;
    session s = {0};
    int status = read_text(o->records, &records);
    if (status == EXIT_SUCCESS)
        status = open_session(o, WITH_ENGINE, &s);
    if (status == EXIT_SUCCESS)
        status = verify_all(o, &s, records);
    close_session(&s);
    free(records.data);
    return status;
}
