/* eadem diff: which replies changed between two runs, where each parts, and by what margin. */
#include <inttypes.h>
#include <math.h>

#include "base/json_write.h"
#include "base/utf8.h"
#include "guards.h"
#include "runs.h"

enum { SHOWN_BYTES = 48, CAUSES = MOST_SETTINGS + 3 };

/* One run's side of the position at which two replies part. What its record does not say is NaN. */
typedef struct {
    int32_t id; /* EAD_ID_NONE if the reply has ended */
    double logprob;
    double
        margin; /* by which it preferred its own token to the other run's; a sampled one's may be negative */
    ead_str text;
} branch;

typedef struct {
    const stored_reply *replies[2];
    size_t position;
    ead_str shared_text; /* its end */
    branch branches[2];
} parting;

typedef struct {
    bool json;
    size_t pairs, changed, unpaired[2];
    size_t *positions; /* at which the changed ones part */
    size_t without_margin;
    double largest_shift;  /* of a logprob for the same token after the same ids; NaN if none was compared */
    size_t causes[CAUSES]; /* the pairs whose requests differ in each way */
    ead_buffer out;
} comparison;

/* ---- Comparing ---- */

static size_t common_ids(const stored_reply *a, const stored_reply *b) {
    size_t count = 0;
    while (count < ead_min(a->ids.count, b->ids.count) && a->ids.ids[count] == b->ids.ids[count])
        count++;
    return count;
}

static branch branch_of(const stored_reply *r, size_t position, size_t shared_bytes) {
    const stored_reply *other = r->partner;
    const ead_str all = ead_buffer_view(&r->text);
    branch b = {.id = EAD_ID_NONE, .logprob = NAN, .margin = NAN, .text.data = all.data + shared_bytes};
    b.text.size = ead_utf8_valid_prefix(b.text.data, ead_min(all.size - shared_bytes, SHOWN_BYTES));
    if (position == r->ids.count)
        return b;
    b.id = r->ids.ids[position];
    if (position < r->logprobs.count)
        b.logprob = r->logprobs.values[position];
    for (size_t i = position * r->n_top; position < other->ids.count && i < (position + 1) * r->n_top; i++)
        if (r->top[i].id == other->ids.ids[position])
            b.margin = b.logprob - r->top[i].logprob;
    return b;
}

static parting parting_of(const stored_reply *a, size_t position) {
    const stored_reply *b = a->partner;
    const ead_str first = ead_buffer_view(&a->text), second = ead_buffer_view(&b->text);
    size_t end = 0;
    while (end < ead_min(first.size, second.size) && first.data[end] == second.data[end])
        end++;
    while (end && !ead_utf8_starts_character(first.data[end]))
        end--;
    size_t start = end - ead_min(end, SHOWN_BYTES);
    while (!ead_utf8_starts_character(first.data[start]))
        start++;
    return (parting){
        .replies = {a, b},
        .position = position,
        .shared_text = {first.data + start, end - start},
        .branches = {branch_of(a, position, end), branch_of(b, position, end)},
    };
}

static void note_shifts(comparison *c, logprob_list a, logprob_list b, size_t most) {
    for (size_t i = 0; i < ead_min(most, ead_min(a.count, b.count)); i++)
        c->largest_shift = fmax(c->largest_shift, fabs((double)a.values[i] - b.values[i]));
}

static const char *cause_name(size_t cause) {
    static const char *const names[] = {"model", "template", "prompt"};
    return cause < EAD_COUNT(names) ? names[cause] : ead_setting_name(cause - EAD_COUNT(names));
}

static void note_causes(comparison *c, const stored_reply *a, const stored_reply *b) {
    c->causes[0] += a->model != b->model;
    c->causes[1] += a->template && b->template && a->template != b->template;
    c->causes[2] += a->prompt != b->prompt;
    for (size_t i = 0; i < MOST_SETTINGS; i++)
        c->causes[3 + i] += a->settings[i] != b->settings[i];
}

/* ---- Writing ---- */

static void add_number(ead_buffer *out, const char *before, double value) {
    ead_buffer_add_text(out, before);
    if (isfinite(value))
        ead_json_write_double(out, ead_short_double((float)value));
    else
        ead_buffer_add_text(out, "null");
}

static void add_string(ead_buffer *out, const char *before, ead_str said) {
    ead_buffer_add_text(out, before);
    ead_json_write_string(out, said, false);
}

static void write_json_parting(ead_buffer *out, const parting *p) {
    const stored_reply *a = p->replies[0];
    ead_buffer_add_byte(out, '{');
    if (a->ordinal >= 0)
        ead_buffer_printf(out, "\"ordinal\":%" PRId64 ",", a->ordinal);
    ead_buffer_printf(out, "\"index\":%" PRId64 ",\"position\":%zu", a->index, p->position);
    add_string(out, ",\"after\":", p->shared_text);
    for (size_t side = 0; side < 2; side++) {
        const branch *b = &p->branches[side];
        ead_buffer_printf(out, ",\"%c\":{\"line\":%zu,\"id\":", "ab"[side], p -> replies[side] -> line);
        if (b->id < 0)
            ead_buffer_add_text(out, "null");
        else
            ead_buffer_printf(out, "%d", b->id);
        add_number(out, ",\"logprob\":", b->logprob);
        add_number(out, ",\"margin\":", b->margin);
        add_string(out, ",\"text\":", b->text);
        ead_buffer_add_byte(out, '}');
    }
    ead_buffer_add_byte(out, '}');
}

static void write_parting(ead_buffer *out, const parting *p) {
    const stored_reply *a = p->replies[0];
    if (a->ordinal >= 0)
        ead_buffer_printf(out, "ordinal %" PRId64 ", ", a->ordinal);
    ead_buffer_printf(out, "index %" PRId64 " (lines %zu and %zu) parts at token %zu", a->index, a->line,
                      p->replies[1]->line, p->position);
    if (p->shared_text.size)
        add_string(out, ", after ", p->shared_text);
    for (size_t side = 0; side < 2; side++) {
        const branch *b = &p->branches[side];
        ead_buffer_printf(out, "\n  %c: ", "AB"[side]);
        if (b->id < 0) {
            ead_buffer_add_text(out, "ends");
            continue;
        }
        ead_buffer_printf(out, "id %d", b->id);
        if (!isnan(b->logprob))
            ead_buffer_printf(out, ", logprob %.4g", b->logprob);
        if (!isnan(b->margin))
            ead_buffer_printf(out, ", margin %.4g", b->margin);
        add_string(out, ": ", b->text);
    }
    ead_buffer_add_byte(out, '\n');
}

static int compare_sizes(const void *a, const void *b) {
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

static void write_json_summary(comparison *c, const stored_run runs[2]) {
    ead_buffer *out = &c->out;
    ead_buffer_printf(out, "],\"pairs\":%zu,\"same\":%zu,\"changed\":%zu", c->pairs, c->pairs - c->changed,
                      c->changed);
    for (size_t side = 0; side < 2; side++) {
        ead_buffer_printf(out, ",\"only_in_%c\":[", "ab"[side]);
        for (size_t i = 0, listed = 0; i < runs[side].count; i++)
            if (!runs[side].replies[i].partner)
                ead_buffer_printf(out, "%s%zu", listed++ ? "," : "", runs[side].replies[i].line);
        ead_buffer_add_byte(out, ']');
    }
    if (c->changed)
        ead_buffer_printf(out, ",\"median_position\":%zu", c->positions[c->changed / 2]);
    add_number(out, ",\"largest_logprob_shift\":", c->largest_shift);
    ead_buffer_add_text(out, ",\"requests_differ_in\":{");
    for (size_t i = 0, listed = 0; i < CAUSES; i++)
        if (c->causes[i])
            ead_buffer_printf(out, "%s\"%s\":%zu", listed++ ? "," : "", cause_name(i), c->causes[i]);
    ead_buffer_add_text(out, "}}\n");
}

static void write_summary(comparison *c, const stored_run runs[2]) {
    ead_buffer *out = &c->out;
    ead_buffer_printf(out, "%s%zu of %zu paired replies changed", c->changed ? "\n" : "", c->changed,
                      c->pairs);
    if (c->changed)
        ead_buffer_printf(out, "; the median parts at token %zu", c->positions[c->changed / 2]);
    ead_buffer_add_byte(out, '\n');
    for (size_t side = 0; side < 2; side++) {
        const stored_reply *first = runs[side].replies;
        while (c->unpaired[side] && first->partner)
            first++;
        if (c->unpaired[side])
            ead_buffer_printf(out, "%zu only in %s, the first at line %zu\n", c->unpaired[side],
                              runs[side].name, first->line);
    }
    if (!isnan(c->largest_shift))
        ead_buffer_printf(out, "where the tokens agree, logprobs differ by at most %.4g\n", c->largest_shift);
    size_t listed = 0;
    for (size_t i = 0; i < CAUSES; i++)
        if (c->causes[i])
            ead_buffer_printf(out, "%s%s (%zu)", listed++ ? ", " : "the requests differ in: ", cause_name(i),
                              c->causes[i]);
    ead_buffer_add_text(out, listed ? "\n" : "");
    if (c->without_margin)
        ead_buffer_printf(
            out, "%zu had no margin, since no top list held the other token; --top-logprobs records them\n",
            c->without_margin);
}

/* ---- The command ---- */

static void compare_pair(comparison *c, const stored_reply *a) {
    const stored_reply *b = a->partner;
    const size_t position = common_ids(a, b);
    c->pairs++;
    note_causes(c, a, b);
    if (a->prompt == b->prompt) {
        note_shifts(c, a->prompt_logprobs, b->prompt_logprobs, SIZE_MAX);
        note_shifts(c, a->logprobs, b->logprobs, position);
    }
    if (position == a->ids.count && position == b->ids.count)
        return;
    const parting p = parting_of(a, position);
    const branch *sides = p.branches;
    c->without_margin +=
        sides[0].id >= 0 && sides[1].id >= 0 && isnan(sides[0].margin) && isnan(sides[1].margin);
    ead_buffer_add_text(&c->out, c->json && c->changed ? "," : "");
    (c->json ? write_json_parting : write_parting)(&c->out, &p);
    c->positions[c->changed++] = position;
}

static int compare_runs(const stored_run runs[2], bool json, bool *differ) {
    comparison c = {
        .json = json, .largest_shift = NAN, .positions = calloc(runs[0].count, sizeof *c.positions)};
    if (!c.positions)
        return out_of_memory();
    ead_buffer_add_text(&c.out, json ? "{\"changes\":[" : "");
    for (size_t i = 0; i < runs[0].count; i++)
        if (runs[0].replies[i].partner)
            compare_pair(&c, &runs[0].replies[i]);
    for (size_t side = 0; side < 2; side++)
        c.unpaired[side] = runs[side].count - c.pairs;
    qsort(c.positions, c.changed, sizeof *c.positions, compare_sizes);
    (json ? write_json_summary : write_summary)(&c, runs);
    const bool written = !c.out.failed;
    if (written)
        print_safely(stdout, c.out.data, c.out.size);
    ead_buffer_free(&c.out);
    free(c.positions);
    if (!written)
        out_of_memory();
    *differ = c.changed || c.unpaired[0] || c.unpaired[1];
    return written && flush_output() ? EXIT_SUCCESS : EXIT_FAILURE;
}

int diff_command(const options *o) {
    hold_closed_streams();
    stored_run runs[2] = {0};
    int status = read_run(o->input, &runs[0]);
    if (status == EXIT_SUCCESS)
        status = read_run(o->other_input, &runs[1]);
    if (status == EXIT_SUCCESS)
        status = pair_runs(&runs[0], &runs[1]);
    bool differ = false;
    if (status == EXIT_SUCCESS)
        status = compare_runs(runs, o->json, &differ);
    free_run(&runs[0]);
    free_run(&runs[1]);
    /* 1 says that the runs differ, so as in diff(1), any trouble is 2. */
    return status != EXIT_SUCCESS ? EXIT_BAD_INPUT : differ ? EXIT_FAILURE : EXIT_SUCCESS;
}
