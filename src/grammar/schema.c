/* From lists of terms to forms. */
#include "grammar/schema.h"

ead_form *ead_form_of(ead_schemas *c, ead_terms *terms) {
    const uint32_t number = ead_intern(c->work, &c->forms, terms->data, terms->count * sizeof *terms->data);
    if (number == c->made.count) {
        EAD_PUSH(c->work, c->made, ead_form_create(c->work));
        for (size_t i = terms->count; i-- > 0;) {
            const ead_term term = terms->data[i];
            if (term.kind != EAD_IN_DFA && (json_is_object((json_t *)term.what) || term.kind == EAD_ENUM))
                c->made.data[number]->source = term.what;
        }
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
        if (patterns > EAD_MOST_PATTERNS)
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                          "one string has more than %d patterns; join some with |", EAD_MOST_PATTERNS);
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "one value has more than %d alternatives",
                      EAD_MOST_SHAPES);
    }
    EAD_PUSH(c->work, form->shapes, shape);
}

static void build(ead_schemas *c, ead_form *form, const ead_terms *terms, size_t depth) {
    const unsigned types = ead_terms_types(c, terms);
    if (types == 0)
        return;
    const size_t split = ead_terms_find(terms, EAD_ANY_OF, EAD_ONE_OF);
    if (split == terms->count) {
        const size_t list = ead_terms_find(terms, EAD_ENUM, EAD_CONST);
        if (list < terms->count)
            ead_add_listed(c, form, terms, terms->data[list], types);
        else
            ead_add_types(c, form, terms, types);
        return;
    }
    ead_schemas_point(c, terms->data[split].what, NULL);
    if (depth > EAD_MOST_SCHEMA_DEPTH)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "anyOf and oneOf go round in a circle, or more than %d deep", EAD_MOST_SCHEMA_DEPTH);
    if (terms->data[split].kind == EAD_ONE_OF)
        ead_check_exclusive(c, terms, split);
    const json_t *branches = ead_branches(terms->data[split]);
    for (size_t i = 0; i < json_array_size(branches); i++) {
        ead_terms chosen = ead_terms_choose(c, terms, split, json_array_get(branches, i), NULL);
        build(c, form, &chosen, depth + 1);
        ead_work_free(c->work, chosen.data);
    }
}

/* Follows what is required to the innermost part that allows nothing. */
static _Noreturn void refuse_empty(ead_schemas *c, const ead_form *form, const json_t *schema) {
    ead_schemas_point(c, schema, NULL);
    for (size_t depth = 0; form && depth < EAD_MOST_SCHEMA_DEPTH; depth++) {
        if (form->source)
            ead_schemas_point(c, form->source, NULL);
        const ead_shape *s = form->shapes.count == 1 ? form->shapes.data[0] : NULL;
        form = NULL;
        for (size_t i = 0; s && !form && i < s->members.count; i++)
            if (s->members.data[i].required && !s->members.data[i].value->possible)
                form = s->members.data[i].value;
    }
    ead_work_fail(c->work, EAD_ERR_ARG, "allows no value that can be generated");
}

ead_shape *ead_schemas_compile(ead_schemas *c, json_t *schema, ead_schema_use use) {
    if (!c->everything)
        c->everything = ead_dfa_everything(c->work);
    c->root = schema;
    c->has_ref = c->has_inner_id = false;
    ead_terms terms = {0};
    if (use.is_arguments)
        ead_terms_add(c, &terms, EAD_AN_OBJECT, NULL);
    ead_terms_add_schema(c, &terms, schema);
    ead_form *form = ead_form_of(c, &terms);

    const size_t first = c->n_built;
    for (; c->n_built < c->made.count; c->n_built++) {
        const ead_entry entry = c->forms.entries.data[c->n_built];
        const ead_terms waiting = {.data = (ead_term *)entry.key, .count = entry.size / sizeof(ead_term)};
        build(c, c->made.data[c->n_built], &waiting, 0);
    }
    ead_schemas_point(c, schema, NULL);
    ead_forms_judge(c->work, c->made.data + first, c->made.count - first);
    if (!form->possible)
        refuse_empty(c, form, schema);
    for (size_t i = first; i < c->made.count; i++)
        ead_form_prune(c->made.data[i]);
    return ead_shape_of_root(c->work, form);
}
