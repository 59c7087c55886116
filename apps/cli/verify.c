/* eadem verify. */
#include <stdlib.h>
#include <string.h>

#include "fields.h"
#include "guards.h"
#include "objects.h"

typedef struct {
    object_reader records;
    size_t without_logprobs;
} checking;

/* Only a record's own fields go to the library: a rollout carries others, with numbers of any size. */
static ead_status verify_fields(checking *c, const field_list *fields, const session *s, ead_error *err) {
    builder own = {0};
    bool scored = false;
    append_text(&own, "{");
    for (const field *f = fields->items; f < fields->items + fields->count; f++) {
        if (!is_record_field(f->name) || strcmp(f->name, "displaced") == 0)
            continue;
        append_field(&own, f);
        scored |= strstr(f->name, "logprobs") && json_array_size(f->parsed);
    }
    append_text(&own, "}");
    c->without_logprobs += !scored;
    const ead_status status =
        own.failed ? no_memory(err) : ead_verify_record(s->engine, own.data, own.size, NULL, NULL, err);
    free(own.data);
    return status;
}

static int verify_next(checking *c, const session *s) {
    object_reader *r = &c->records;
    ead_error cause, err;
    field_list fields = {0};
    ead_status status = next_object(r, &cause);
    if (status == EAD_OK && r->object.data)
        status = split_fields(&r->object, &fields, &r->object_line, &cause);
    const char *verdict = status == EAD_ERR_FORMAT ? "not a record: " : "";
    if (status == EAD_OK && r->object.data)
        status = verify_fields(c, &fields, s, &cause);
    free_fields(&fields);
    if (status == EAD_OK || !r->object_line)
        return report(status, &cause);
    return report(
        fail(&err, status, "record %zu (line %zu): %s%s", r->count, r->object_line, verdict, cause.message),
        &err);
}

static int verify_all(checking *c, const session *s) {
    int status;
    do
        status = verify_next(c, s);
    while (status == EXIT_SUCCESS && c->records.object.data);
    const size_t count = c->records.count;
    if (status != EXIT_SUCCESS)
        return status;
    if (count == 0)
        return refuse("%s holds no records", c->records.name);
    printf("%zu %s\n", count, count == 1 ? "record holds" : "records hold");
    if (flush_output() && c->without_logprobs)
        tell("%zu of %zu had no logprobs, so only tokens were checked there; --logprobs records them",
             c->without_logprobs, count);
    return EXIT_SUCCESS;
}

int verify_command(const options *o) {
    guard_command();
    checking c = {0};
    session s = {0};
    int status = open_objects(o->input, &c.records);
    if (status == EXIT_SUCCESS)
        status = open_session(o, WITH_ENGINE, &s);
    if (status == EXIT_SUCCESS)
        status = verify_all(&c, &s);
    close_session(&s);
    close_objects(&c.records);
    return status;
}
