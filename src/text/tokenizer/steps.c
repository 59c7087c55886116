/* Lists of steps, and the steps that rewrite a text. They carry along which bytes came from a message. */
#include "text/tokenizer/steps.h"

#include "text/tokenizer/unicode.h"
#include "text/tokenizer/vocab.h"

ead_status ead_steps_add(ead_steps *steps, ead_step step, ead_error *err) {
    if (steps->count == EAD_MAX_STEPS) {
        ead_pattern_free(step.pattern);
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "more than %d steps are not supported", EAD_MAX_STEPS);
    }
    steps->items[steps->count++] = step;
    return EAD_OK;
}

ead_status ead_steps_add_split(ead_steps *steps, ead_str source, bool literal, ead_split_rule rule,
                               bool invert, ead_error *err) {
    ead_step step = {.kind = EAD_STEP_SPLIT, .rule = rule, .invert = invert};
    EAD_TRY(ead_pattern_compile(source, literal, &step.pattern, err));
    return ead_steps_add(steps, step, err);
}

void ead_steps_free(ead_steps *steps) {
    for (size_t i = 0; i < steps->count; i++)
        ead_pattern_free(steps->items[i].pattern);
}

bool ead_steps_add_space_mark(const ead_steps *steps) {
    for (size_t i = 0; i < steps->count; i++)
        if (steps->items[i].kind == EAD_STEP_PREFIX && strcmp(steps->items[i].prefix, EAD_SPACE_MARK) == 0)
            return true;
    return false;
}

/* Builds a passage's new text from edits in ascending order. With no edit, nothing is copied. */
typedef struct {
    ead_passage source;
    ead_rewrite *room;
    size_t done; /* the source before here is in the room */
} editor;

static void copy_until(editor *e, size_t end) {
    ead_buffer_add(&e->room->text, e->source.text.data + e->done, end - e->done);
    if (e->source.plain)
        ead_buffer_add(&e->room->plain, e->source.plain + e->done, end - e->done);
}

/* The new bytes come from a message if any of the old ones did. */
static void replace(editor *e, size_t begin, size_t end, ead_str text) {
    copy_until(e, begin);
    ead_buffer_add(&e->room->text, text.data, text.size);
    if (e->source.plain) {
        bool plain = memchr(e->source.plain + begin, 1, end - begin);
        for (size_t i = 0; i < text.size; i++)
            ead_buffer_add_byte(&e->room->plain, (char)plain);
    }
    e->done = end;
}

static void mark_spaces(editor *e) {
    for (size_t at = 0; at < e->source.text.size; at++)
        if (e->source.text.data[at] == ' ')
            replace(e, at, at + 1, ead_str_of(EAD_SPACE_MARK));
}

static void add_prefix(editor *e, const ead_step *step) {
    if ((e->source.first ? !e->source.continues : !step->first_only) &&
        !(step->unless_present && ead_str_starts(e->source.text, step->prefix)))
        replace(e, 0, 0, ead_str_of(step->prefix));
}

/* Replaces only the bytes that differ, so that their neighbours keep their own origin. */
static void replace_difference(editor *e, ead_span old, ead_str text) {
    const char *source = e->source.text.data;
    while (old.begin < old.end && text.size > 0 && source[old.begin] == text.data[0]) {
        old.begin++;
        text = (ead_str){text.data + 1, text.size - 1};
    }
    while (old.begin < old.end && text.size > 0 && source[old.end - 1] == text.data[text.size - 1]) {
        old.end--;
        text.size--;
    }
    if (old.begin < old.end || text.size > 0)
        replace(e, old.begin, old.end, text);
}

static bool compose(editor *e) {
    ead_nfc_scratch scratch = {0};
    ead_str text = e->source.text, composed;
    ead_span run = {0, 0};
    bool ok = true;
    while (ok && ead_nfc_next_run(text, &run))
        if ((ok = ead_nfc((ead_str){text.data + run.begin, run.end - run.begin}, &scratch, &composed)))
            replace_difference(e, run, composed);
    ead_nfc_scratch_free(&scratch);
    return ok;
}

/* All of the result counts as a message's if any of the source did. */
static bool normalise_for_bert(editor *e, ead_bert_style style) {
    ead_buffer text = {0};
    const bool ok = ead_bert_normalise(style, e->source.text, &text);
    if (ok)
        replace(e, 0, e->source.text.size, ead_buffer_view(&text));
    ead_buffer_free(&text);
    return ok;
}

bool ead_step_rewrite(const ead_step *step, ead_passage *passage, ead_rewrite *room) {
    assert(step->kind < EAD_STEP_SPLIT);
    editor e = {.source = *passage, .room = room};
    room->text.size = room->plain.size = 0;
    if (step->kind == EAD_STEP_MARK_SPACES)
        mark_spaces(&e);
    else if (step->kind == EAD_STEP_PREFIX)
        add_prefix(&e, step);
    else if (step->kind == EAD_STEP_BERT ? !normalise_for_bert(&e, step->bert) : !compose(&e))
        return false;
    if (e.done > 0 || room->text.size > 0) {
        copy_until(&e, passage->text.size);
        passage->text = ead_buffer_view(&room->text);
        passage->plain = passage->plain ? room->plain.data : NULL;
    }
    return !room->text.failed && !room->plain.failed;
}

bool ead_steps_rewrite(const ead_steps *steps, ead_passage *passage, ead_rewrite rooms[EAD_MAX_STEPS]) {
    for (size_t i = 0; i < steps->count; i++)
        if (!ead_step_rewrite(&steps->items[i], passage, &rooms[i]))
            return false;
    return true;
}

void ead_rewrites_free(ead_rewrite rooms[EAD_MAX_STEPS]) {
    for (size_t i = 0; i < EAD_MAX_STEPS; i++) {
        ead_buffer_free(&rooms[i].text);
        ead_buffer_free(&rooms[i].plain);
    }
}
