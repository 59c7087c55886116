/* Splits a term that offers a choice into the lists of terms that may stand in its place. */
#include "base/json.h"
#include "grammar/schema.h"

/* Branches come first, so that a negation sees all the keys that they declare. Negations come before
 * conditions, so that a chain of ifs on one tag never multiplies. What is sought in a container comes last,
 * when all its keys and positions are known. */
size_t ead_next_choice(const ead_terms *terms) {
    const bool has_list = ead_terms_find(terms, EAD_ENUM, EAD_CONST) < terms->count;
    const ead_term_kind groups[][2] = {{EAD_ANY_OF, EAD_NULLABLE},
                                       {EAD_NOT, has_list ? EAD_NOT : EAD_UNLIKE},
                                       {EAD_IF, EAD_DEPENDS},
                                       {EAD_SOME_ITEM, EAD_SOME_KEY}};
    size_t at = terms->count;
    for (size_t i = 0; i < EAD_COUNT(groups) && at == terms->count; i++)
        at = ead_terms_find(terms, groups[i][0], groups[i][1]);
    return at;
}

ead_origin ead_choice_origin(ead_term term) {
    switch (term.kind) {
    case EAD_ANY_OF:
        return (ead_origin){term.what, "anyOf"};
    case EAD_ONE_OF:
        return (ead_origin){term.what, "oneOf"};
    case EAD_IF:
        return (ead_origin){term.what, "if"};
    case EAD_SOME_ITEM:
    case EAD_SOME_KEY:
        return ead_sought_origin(term);
    default:
        return (ead_origin){term.what, NULL};
    }
}

ead_terms *ead_choices_add(ead_schemas *c, ead_choices *choices, unsigned types) {
    EAD_PUSH(c->work, *choices, (ead_terms){0});
    ead_terms *choice = &choices->data[choices->count - 1];
    if (types != EAD_T_ANY)
        ead_terms_add(c, choice, (ead_term){.number = types, .kind = EAD_TYPES, .role = EAD_IN_TEST});
    return choice;
}

void ead_choices_free(ead_schemas *c, ead_choices *choices) {
    for (size_t i = 0; i < choices->count; i++)
        ead_work_free(c->work, choices->data[i].data);
    ead_work_free(c->work, choices->data);
}

/* A term that is being split. */
typedef struct {
    ead_schemas *c;
    const ead_terms *terms;
    size_t at;
    ead_term term;
    ead_role role; /* of what takes its place */
    ead_choices choices;
} choice_split;

static ead_terms *add_choice(choice_split *s, unsigned types) {
    return ead_choices_add(s->c, &s->choices, types);
}

/* Whether no value fits the other terms and all of these schemas, of which the second may be NULL. */
static bool are_apart(const choice_split *s, json_t *a, json_t *b, bool generated) {
    ead_terms tests = {0};
    ead_terms_add_schema(s->c, &tests, a, EAD_IN_TEST);
    ead_terms_add_schema(s->c, &tests, b, EAD_IN_TEST);
    const ead_terms all = ead_terms_replace(s->c, s->terms, s->at, &tests);
    ead_work_free(s->c->work, tests.data);
    return ead_proves_empty(s->c, all, generated);
}

/* Grammar 1 took only a oneOf whose branches are apart. */
static void split_branches(choice_split *s, bool narrow) {
    ead_schemas *c = s->c;
    const json_t *branches = json_object_get(s->term.what, ead_choice_origin(s->term).keyword);
    const size_t count = json_array_size(branches);
    for (size_t i = 0; i < count; i++)
        ead_terms_add_schema(c, add_choice(s, EAD_T_ANY), json_array_get(branches, i), s->role);
    if (s->term.kind == EAD_ANY_OF || !narrow || c->grammar == 1 ||
        ead_note_of(c, s->term.what) & EAD_NOTE_AS_ANY_OF)
        return;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++) {
            json_t *a = json_array_get(branches, i), *b = json_array_get(branches, j);
            if (are_apart(s, a, b, false))
                continue;
            ead_terms_add(c, &s->choices.data[i], ead_negation_of(b));
            ead_terms_add(c, &s->choices.data[j], ead_negation_of(a));
        }
    }
}

static void split_condition(choice_split *s) {
    ead_schemas *c = s->c;
    json_t *test = ead_keyword_of(c, s->term.what, "if");
    ead_terms *choice = add_choice(s, EAD_T_ANY);
    ead_terms_add_schema(c, choice, test, EAD_IN_TEST);
    ead_terms_add_schema(c, choice, ead_keyword_of(c, s->term.what, "then"), s->role);
    choice = add_choice(s, EAD_T_ANY);
    ead_terms_add(c, choice, ead_negation_of(test));
    ead_terms_add_schema(c, choice, ead_keyword_of(c, s->term.what, "else"), s->role);
}

static void split_dependency(choice_split *s) {
    ead_schemas *c = s->c;
    ead_terms_add(c, add_choice(s, EAD_T_ANY), ead_lack_of(ead_term_key(s->term)));
    ead_terms *choice = add_choice(s, EAD_T_OBJECT);
    ead_terms_add(c, choice, ead_need_of(ead_term_key(s->term), s->role));
    ead_terms_add_schema(c, choice, s->term.what, s->role);
    for (size_t i = 0; i < json_array_size(s->term.what); i++)
        ead_terms_add(c, choice, ead_need_of(ead_json_str(json_array_get(s->term.what, i)), s->role));
}

static void split_item(choice_split *s) {
    ead_schemas *c = s->c;
    add_choice(s, EAD_T_ANY & ~(unsigned)EAD_T_ARRAY);
    const size_t positions = ead_terms_positions(c, s->terms);
    for (uint32_t i = s->term.number; i < positions; i++) {
        ead_term item = s->term;
        item.kind = EAD_OF_ITEM;
        item.what = ead_sought_schema(c, s->term);
        item.number = i;
        ead_terms *choice = add_choice(s, EAD_T_ARRAY);
        ead_terms_add(c, choice, item);
        ead_terms_add(
            c, choice,
            (ead_term){.name = "minItems", .number = i + 1, .kind = EAD_AT_LEAST, .role = EAD_IN_TEST});
    }
    ead_term witness = s->term;
    witness.kind = EAD_ITEM_WITNESS;
    ead_terms_add(c, add_choice(s, EAD_T_ARRAY), witness);
}

/* Whether the object has a key that fails anyway. */
static bool has_sought_key(const choice_split *s) {
    ead_interner required = {0};
    bool has = false;
    if (json_is_false(ead_sought_schema(s->c, s->term)))
        ead_terms_required(s->c, s->terms, &required);
    for (size_t i = 0; i < required.entries.count && !has; i++)
        has = ead_term_seeks_key(s->c, s->term, ead_name_at(&required, i));
    ead_interner_free(s->c->work, &required);
    return has;
}

static void split_key(choice_split *s) {
    ead_schemas *c = s->c;
    if (has_sought_key(s)) {
        add_choice(s, EAD_T_ANY);
        return;
    }
    ead_keys keys = ead_terms_keys(c, s->terms);
    for (size_t i = 0; i < keys.names.entries.count; i++) {
        ead_str name = ead_name_at(&keys.names, i);
        if (!ead_term_seeks_key(c, s->term, name) || ead_key_stays_out(c, s->terms, &keys, name))
            continue;
        name =
            ead_name_at(&c->keys, ead_intern(c->work, &c->keys, name.data, name.size)); /* this copy lasts */
        ead_terms *choice = add_choice(s, EAD_T_ANY);
        ead_terms_add(c, choice, ead_need_of(name, EAD_IN_TEST));
        ead_terms_add(c, choice, ead_test_of_property(name, EAD_NOT, ead_sought_schema(c, s->term)));
    }
    ead_interner_free(c->work, &keys.names);
    ead_term witness = s->term;
    witness.kind = EAD_KEY_WITNESS;
    ead_terms_add(c, add_choice(s, EAD_T_ANY), witness);
}

ead_choices ead_choices_of(ead_schemas *c, const ead_terms *terms, size_t at, bool narrow) {
    const ead_term term = terms->data[at];
    choice_split s = {.c = c,
                      .terms = terms,
                      .at = at,
                      .term = term,
                      .role = term.role == EAD_IN_TEST ? EAD_IN_TEST : EAD_IN_BRANCH};
    switch (term.kind) {
    case EAD_ANY_OF:
    case EAD_ONE_OF:
        split_branches(&s, narrow);
        break;
    case EAD_NULLABLE:
        ead_terms_add(c, add_choice(&s, EAD_T_ANY), (ead_term){.number = EAD_T_NULL, .kind = EAD_TYPES});
        ead_terms_add_body(c, add_choice(&s, EAD_T_ANY), term.what, term.role);
        break;
    case EAD_IF:
        split_condition(&s);
        break;
    case EAD_DEPENDS:
        split_dependency(&s);
        break;
    case EAD_SOME_ITEM:
        split_item(&s);
        break;
    case EAD_SOME_KEY:
        split_key(&s);
        break;
    default:
        if (term.kind == EAD_NOT && narrow && are_apart(&s, term.what, NULL, true))
            add_choice(&s, EAD_T_ANY);
        else
            s.choices = ead_ways_to_fail(c, terms, term, narrow);
    }
    return s.choices;
}
