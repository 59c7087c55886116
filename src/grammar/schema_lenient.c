/* Compiles a schema by its use. A lenient one gets further attempts: after each failure, the part that is to
 * blame is noted as unenforced, and all that the attempt made is dropped. That only ever lets more values
 * through, since the negation of a schema with such a part allows every value. */
#include "base/json.h"
#include "grammar/schema.h"

/* All lenient schemas of a constraint share this many steps, and as many bytes as the rest has. */
enum { LENIENT_STEPS = 3 * EAD_MOST_STEPS };

typedef struct {
    ead_schemas *c;
    ead_shape *root;
} attempt;

static void run_attempt(void *argument) {
    attempt *a = argument;
    a->root = ead_compile_root(a->c);
}

/* What the caches hold may have been freed. */
static void forget(ead_schemas *c) {
    *c = (ead_schemas){
        .work = c->work,
        .grammar = c->grammar,
        .unenforced = c->unenforced,
        .document = c->document,
        .lent = c->lent,
        .root = c->root,
        .use = c->use,
        .is_coarse = c->is_coarse,
    };
}

/* Leaves out all keywords but `type`, or if that has been done, that one too. */
static bool loosen_schema(ead_schemas *c, const json_t *schema) {
    const ead_schema_note before = ead_note_of(c, schema), type = ead_keyword_bit("type");
    if (!json_is_object(schema) || (before & EAD_NOTE_WHOLE && before & type))
        return false;
    ead_note_add(c, schema, EAD_NOTE_WHOLE | (EAD_NOTE_KEYWORDS & ~(before & EAD_NOTE_WHOLE ? 0 : type)));
    return true;
}

static bool loosen(ead_schemas *c, ead_origin part) {
    const ead_origin at = ead_schema_around(c, part);
    if (at.keyword && strcmp(at.keyword, "oneOf") == 0 && !(ead_note_of(c, at.json) & EAD_NOTE_AS_ANY_OF)) {
        ead_note_add(c, at.json, EAD_NOTE_AS_ANY_OF);
        return true;
    }
    return (at.keyword && ead_loosen_keyword(c, at.json, at.keyword)) || loosen_schema(c, at.json);
}

/* A limit is the fault of the keyword at hand only if that took much of the work, as a pattern may. */
static bool loosen_culprit(ead_schemas *c, size_t steps) {
    const ead_work *work = c->work;
    const bool is_spread = work->refused && work->steps - c->step_at + work->refused < steps / 4;
    if (c->has_loosened)
        return true;
    if ((is_spread || c->is_too_wide) && c->choice.json)
        return loosen(c, c->choice);
    return !is_spread && c->at && loosen(c, (ead_origin){c->at, c->keyword});
}

/* Each attempt may use a third of what is left, so that later schemas always get some. */
static ead_shape *compile_leniently(ead_schemas *c) {
    const size_t last_careful_step = c->lent.steps + (LENIENT_STEPS - c->lent.steps) / 4 * 3;
    for (;;) {
        ead_allowance allowance = {(LENIENT_STEPS - c->lent.steps) / 3, EAD_MOST_BYTES - c->lent.bytes};
        if (allowance.steps < EAD_MOST_STEPS / 1000)
            return NULL;
        attempt a = {.c = c};
        const bool compiled = ead_work_try(c->work, run_attempt, &a, &allowance);
        c->lent.steps += allowance.steps;
        c->lent.bytes += allowance.bytes;
        if (compiled)
            return a.root;
        const bool met_limit = c->work->refused > 0, has_loosened = loosen_culprit(c, allowance.steps);
        c->lent.steps +=
            ead_min(c->document.size, (LENIENT_STEPS - c->lent.steps) / 4); /* for finding the culprit */
        forget(c);
        if (c->is_coarse && (met_limit || !has_loosened))
            return NULL;
        c->is_coarse |= !has_loosened || c->lent.steps > last_careful_step;
    }
}

static void begin(ead_schemas *c, json_t *schema, ead_schema_use use) {
    ead_interner_free(c->work, &c->ids);
    ead_interner_free(c->work, &c->bases);
    c->is_indexed = c->has_inner_id = c->is_coarse = false;
    c->root = schema;
    c->use = use;
}

ead_shape *ead_schemas_compile(ead_schemas *c, json_t *schema, ead_schema_use use) {
    use.lenient &= c->grammar > 1;
    begin(c, schema, use);
    if (!use.lenient) {
        ead_refuse_flaws(c);
        return ead_compile_root(c);
    }
    ead_shape *root = compile_leniently(c);
    if (root)
        return root;
    if (json_is_object(schema))
        ead_note_add(c, schema, EAD_NOTE_WHOLE);
    else
        ead_buffer_add_text(&c->unenforced, "#");
    begin(c, json_true(), (ead_schema_use){.is_arguments = use.is_arguments});
    return ead_compile_root(c);
}
