/* eadem verify. */
#include "guards.h"
#include "objects.h"
#include "sources.h"

static const struct {
    ead_unchecked kind;
    const char *remark;
} remarks[] = {
    {EAD_UNCHECKED_LOGPROBS,
     "had no logprobs for the reply, so only its tokens were checked; --logprobs records them"},
    {EAD_UNCHECKED_END,
     "had the mark 'cancelled', so the reply's end was not checked: it may have been cut anywhere"},
    {EAD_UNCHECKED_TEMPLATE,
     "had more in 'prompt_ids' than the readable prompt, and that rest was not checked: it "
     "may be a template's, or the prompt may have been shortened"},
    {EAD_UNCHECKED_MESSAGE,
     "had a message that is not in 'prompt_ids', so it was not checked: a template may have "
     "left it out or rewritten it"},
    {EAD_UNCHECKED_DIGITS,
     "had logprobs that were rounded, so they were checked only to the digits that are left"},
};

typedef struct {
    const options *o;
    named_weights weights; /* only its session is used if the command names a model */
    object_reader records;
    size_t untrue, unusable;              /* records that do not hold, and those that could not be replayed */
    size_t unchecked[EAD_COUNT(remarks)]; /* among those that hold */
    ead_error other_weights;              /* the latest such failure, which is not told for every record */
} tally;

static void tell_failure(tally *t, const char *verdict, const ead_error *cause) {
    const bool of_weights = strcmp(cause->field, "model") == 0;
    if (of_weights && strcmp(cause->message, t->other_weights.message) == 0)
        return;
    if (of_weights)
        t->other_weights = *cause;
    tell("record %zu (line %zu): %s%s", t->records.count, t->records.object_line, verdict, cause->message);
}

/* These return an exit status, which is a failure only if no further record can be checked. */
static int pass_over_damage(tally *t, const ead_error *cause) {
    object_reader *r = &t->records;
    const size_t first = r->line;
    t->unusable++;
    tell_failure(t, "not a record: ", cause);
    ead_error err;
    const ead_status status = skip_damage(r, &err);
    if (status == EAD_OK && r->line > first + 1)
        tell("lines %zu to %zu were passed over with it", first + 1, r->line - 1);
    return report(status, &err);
}

static int verify_object(tally *t) {
    const object_reader *r = &t->records;
    ead_error err;
    uint32_t unchecked = 0;
    ead_status status = t->o->model ? EAD_OK : load_named_weights(t->o, r->object, &t->weights, &err);
    if (status == EAD_OK)
        status = ead_audit_record(t->weights.s.engine, r->object.data, r->object.size, NULL, NULL, &unchecked,
                                  &err);
    for (size_t i = 0; i < EAD_COUNT(remarks); i++)
        t->unchecked[i] += (unchecked & remarks[i].kind) != 0;
    if (status == EAD_OK)
        return EXIT_SUCCESS;
    if (status == EAD_ERR_NOMEM || status == EAD_ERR_IO) {
        ead_error_prefix(&err, "record %zu (line %zu)", r->count, r->object_line);
        return report(status, &err);
    }
    t->unusable += is_bad_input(status);
    t->untrue += !is_bad_input(status);
    tell_failure(t, "", &err);
    return EXIT_SUCCESS;
}

static int verify_all(tally *t) {
    object_reader *r = &t->records;
    int status = EXIT_SUCCESS;
    while (status == EXIT_SUCCESS) {
        ead_error err;
        const ead_status read = next_object(r, &err);
        if (read != EAD_OK)
            status = r->object_line ? pass_over_damage(t, &err) : report(read, &err);
        else if (r->object.data)
            status = verify_object(t);
        else
            break;
        show_status("checked %zu records", r->count);
    }
    clear_status();
    return status;
}

static int conclude(const tally *t) {
    const size_t count = t->records.count, failed = t->untrue + t->unusable;
    if (count == 0)
        return refuse("%s holds no records", t->records.name);
    if (failed == 0) {
        printf("%zu %s\n", count, count == 1 ? "record holds" : "records hold");
        if (!flush_output())
            return EXIT_FAILURE;
    }
    for (size_t i = 0; i < EAD_COUNT(remarks); i++)
        if (t->unchecked[i])
            tell("%zu of %zu %s", t->unchecked[i], count, remarks[i].remark);
    if (t->unusable && count > 1)
        tell("%zu of %zu records failed, of which %zu could not be replayed", failed, count, t->unusable);
    else if (failed && count > 1)
        tell("%zu of %zu records failed", failed, count);
    return t->untrue ? EXIT_FAILURE : t->unusable ? EXIT_BAD_INPUT : EXIT_SUCCESS;
}

int verify_command(const options *o) {
    hold_closed_streams();
    tally t = {.o = o};
    int status = open_objects(o->input, &t.records);
    if (status == EXIT_SUCCESS && o->model)
        status = open_session(o, WITH_ENGINE, &t.weights.s);
    if (status == EXIT_SUCCESS)
        status = verify_all(&t);
    if (status == EXIT_SUCCESS)
        status = conclude(&t);
    close_session(&t.weights.s);
    close_objects(&t.records);
    return t.untrue ? EXIT_FAILURE : status;
}
