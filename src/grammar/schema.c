/* From lists of terms to forms. */
#include "grammar/schema.h"

enum { MOST_CHOICES_IN_A_ROW = 512 };

/* The first part of the schema that the terms stem from, and that is no test if there is such a part. */
static const void *source_of(const ead_terms *terms) {
    const void *source = NULL;
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        const bool is_part =
            term.kind == EAD_ENUM || (term.kind != EAD_IN_DFA && json_is_object((json_t *)term.what));
        if (is_part && term.role != EAD_IN_TEST)
            return term.what;
        source = is_part && !source ? term.what : source;
    }
    return source;
}

ead_form *ead_form_of(ead_schemas *c, ead_terms *terms) {
    const uint32_t number = ead_intern(c->work, &c->forms, terms->data, terms->count * sizeof *terms->data);
    if (number == c->made.count) {
        EAD_PUSH(c->work, c->made, ead_form_create(c->work));
        c->made.data[number]->source = source_of(terms);
    }
    ead_work_free(c->work, terms->data);
    return c->made.data[number];
}

void ead_form_add(ead_schemas *c, ead_form *form, ead_shape *shape) {
    size_t patterns = ead_is_pattern(shape);
    ead_work_spend(c->work, form->shapes.count);
    for (size_t i = 0; i < form->shapes.count; i++) {
        if (form->shapes.data[i] == shape)
            return;
        patterns += ead_is_pattern(form->shapes.data[i]);
    }
    if (form->shapes.count == EAD_MOST_SHAPES || patterns > EAD_MOST_PATTERNS) {
        ead_schemas_point(c, form->source, NULL);
        c->is_too_wide = true;
        if (patterns > EAD_MOST_PATTERNS)
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                          "one string has more than %d patterns; join some with |", EAD_MOST_PATTERNS);
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "one value has more than %d alternatives",
                      EAD_MOST_SHAPES);
    }
    EAD_PUSH(c->work, form->shapes, shape);
}

static void add_plain_shapes(ead_schemas *c, ead_form *form, const ead_terms *terms, unsigned types) {
    const size_t list = ead_terms_find(terms, EAD_ENUM, EAD_CONST);
    if (list < terms->count)
        ead_add_listed(c, form, terms, terms->data[list], types);
    else
        ead_add_types(c, form, terms, types);
}

/* The terms offer no choice. */
static void add_shapes(ead_schemas *c, ead_form *form, const ead_terms *terms, unsigned types) {
    const size_t beyond = ead_terms_find(terms, EAD_BEYOND, EAD_BEYOND);
    if (beyond < terms->count) {
        ead_schemas_point(c, terms->data[beyond].what, terms->data[beyond].name);
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "this keyword cannot be enforced under not, if, or a oneOf whose branches overlap");
    }
    const bool has_no_multiple = ead_terms_find(terms, EAD_NO_MULTIPLE, EAD_NO_MULTIPLE) < terms->count;
    const unsigned negated = has_no_multiple || !(types & EAD_T_INTEGER) ? types & EAD_T_NUMBER : 0;
    add_plain_shapes(c, form, terms, types & ~negated);
    ead_form numbers = {0};
    if (negated)
        add_plain_shapes(c, &numbers, terms, negated);
    for (size_t i = 0; i < numbers.shapes.count; i++) {
        ead_dfa *numerals = ead_negated_numerals(c, terms, negated, numbers.shapes.data[i]->dfa);
        ead_form_add(c, form, ead_shape_of_text(c->work, EAD_BARE, numerals, 0, EAD_UNBOUNDED));
    }
    ead_work_free(c->work, numbers.shapes.data);
}

/* Too many alternatives are blamed on the first choice that is no plain anyOf, or else on the first of all.
 */
static void note_choice(ead_schemas *c, ead_form *form, const ead_terms *terms, size_t at) {
    const ead_term term = terms->data[at];
    const ead_origin origin = ead_choice_origin(term);
    const bool was_plain =
        !form->choice.json || (form->choice.keyword && strcmp(form->choice.keyword, "anyOf") == 0);
    if (term.kind != EAD_NULLABLE && term.kind != EAD_UNLIKE && was_plain &&
        (!form->choice.json || term.kind != EAD_ANY_OF))
        form->choice = origin;
    c->choice = form->choice;
}

static void build(ead_schemas *c, ead_form *form, const ead_terms *terms, size_t depth) {
    const unsigned types = ead_terms_types(c, terms);
    const bool has_test = ead_terms_have_test(terms);
    if (types == 0 || (has_test && ead_is_plainly_empty(c, terms)))
        return;
    const size_t at = ead_next_choice(terms);
    if (at == terms->count) {
        add_shapes(c, form, terms, types);
        return;
    }
    note_choice(c, form, terms, at);
    ead_schemas_point(c, terms->data[at].what, NULL);
    if (depth > MOST_CHOICES_IN_A_ROW) {
        c->is_too_wide = true;
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "anyOf, oneOf and conditions go round in a circle, or more than %d deep",
                      MOST_CHOICES_IN_A_ROW);
    }
    ead_choices choices = ead_choices_of(c, terms, at, true);
    for (size_t i = 0; i < choices.count; i++) {
        form->excludes |=
            terms->data[at].kind == EAD_ONE_OF && !has_test && ead_terms_have_test(&choices.data[i]);
        ead_terms chosen = ead_terms_replace(c, terms, at, &choices.data[i]);
        build(c, form, &chosen, depth + 1);
        ead_work_free(c->work, chosen.data);
    }
    ead_choices_free(c, &choices);
}

/* Follows what is required to the innermost part that allows nothing. If that is no part of its own, or the
 * way goes round in a circle, a lenient schema can do without `required`. */
static _Noreturn void refuse_empty(ead_schemas *c, const ead_form *form) {
    ead_schemas_point(c, c->root, NULL);
    for (size_t depth = 0; form && depth < EAD_MOST_SCHEMA_DEPTH; depth++) {
        if (form->source)
            ead_schemas_point(c, form->source, NULL);
        const ead_shape *s = form->shapes.count == 1 ? form->shapes.data[0] : NULL;
        const bool is_own_fault = form->source != NULL;
        form = NULL;
        for (size_t i = 0; s && !form && i < s->members.count; i++)
            if (s->members.data[i].required && !s->members.data[i].value->possible)
                form = s->members.data[i].value;
        if (c->use.lenient && (form || !is_own_fault))
            c->keyword = "required";
    }
    ead_work_fail(c->work, EAD_ERR_ARG, "allows no value that can be generated");
}

/* A oneOf whose branches overlap so far that no value is left was meant as an anyOf. */
static void refuse_empty_one_of(ead_schemas *c, size_t first) {
    for (size_t i = c->made.count; i-- > first;) {
        const ead_form *form = c->made.data[i];
        if (form->excludes && !form->possible && form->choice.keyword &&
            strcmp(form->choice.keyword, "oneOf") == 0 &&
            !(ead_note_of(c, form->choice.json) & EAD_NOTE_AS_ANY_OF)) {
            ead_schemas_point(c, form->choice.json, "oneOf");
            ead_work_fail(c->work, EAD_ERR_ARG, "no value matches just one branch");
        }
    }
}

/* An enum whose values all contradict their own schema is a slip, such as listing an array's items beside
 * "type": "array". It was not meant to forbid an optional property. */
static void refuse_misfit_enum(ead_schemas *c, size_t first) {
    for (size_t i = first; i < c->made.count; i++) {
        const ead_entry entry = c->forms.entries.data[i];
        const ead_term *terms = (const ead_term *)entry.key;
        if (c->made.data[i]->possible || entry.size != 2 * sizeof *terms)
            continue;
        if (terms[0].kind == EAD_KEYWORDS && terms[1].kind == EAD_ENUM && terms[1].role == EAD_ALWAYS &&
            json_array_size(terms[1].what) && terms[1].what == json_object_get(terms[0].what, "enum")) {
            ead_schemas_point(c, terms[0].what, "enum");
            ead_work_fail(c->work, EAD_ERR_ARG, "none of its values fits its schema");
        }
    }
}

ead_shape *ead_compile_root(ead_schemas *c) {
    if (!c->everything)
        c->everything = ead_dfa_everything(c->work);
    ead_terms terms = {0};
    if (c->use.is_arguments)
        ead_terms_add(c, &terms, (ead_term){.kind = EAD_ARGUMENTS});
    c->choice = (ead_origin){0};
    ead_terms_add_schema(c, &terms, c->root, EAD_ALWAYS);
    ead_form *form = ead_form_of(c, &terms);

    const size_t first = c->n_built;
    for (; c->n_built < c->made.count; c->n_built++) {
        const ead_entry entry = c->forms.entries.data[c->n_built];
        const ead_terms waiting = {.data = (ead_term *)entry.key, .count = entry.size / sizeof(ead_term)};
        build(c, c->made.data[c->n_built], &waiting, 0);
        c->choice = (ead_origin){0};
    }
    for (size_t i = first; i < c->made.count; i++)
        for (size_t j = 0; j < c->made.data[i]->shapes.count; j++)
            ead_count_distinct(c, c->made.data[i]->shapes.data[j]);
    ead_schemas_point(c, c->root, NULL);
    ead_forms_judge(c->work, c->made.data + first, c->made.count - first);
    if (c->use.lenient)
        refuse_empty_one_of(c, first);
    if (!form->possible)
        refuse_empty(c, form);
    if (c->use.lenient)
        refuse_misfit_enum(c, first);
    for (size_t i = first; i < c->made.count; i++)
        ead_form_prune(c->made.data[i]);
    if (c->use.lenient)
        ead_check_breadth(c, form);
    return ead_shape_of_root(c->work, form);
}
