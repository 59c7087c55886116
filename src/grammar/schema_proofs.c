/* Proves that a list of terms allows no value. That drops a choice before it multiplies, and shows where a
 * negation holds anyway, as it does between the branches of most oneOfs. A proof goes by what a validator
 * accepts, which is more than is ever generated. No mask depends on whether one succeeds. */
#include "base/json.h"
#include "grammar/schema.h"

enum { MOST_NESTING = 4, MOST_LISTS = 256 };

typedef struct {
    size_t nesting;
    bool generated; /* nothing that the list lacks can declare a key of this value */
} scope;

static bool is_empty(ead_schemas *c, ead_terms terms, scope within);

static bool counts_cross(ead_schemas *c, const ead_terms *terms, const char *min_name, const char *max_name) {
    uint32_t min = 0, max = EAD_UNBOUNDED;
    ead_terms_counts(c, terms, min_name, max_name, &min, &max);
    return min > max;
}

static bool has_no_array(ead_schemas *c, const ead_terms *terms, scope within) {
    uint32_t min = 0, max = EAD_UNBOUNDED;
    ead_terms_counts(c, terms, "minItems", "maxItems", &min, &max);
    return min > max || (min > 0 && within.nesting < MOST_NESTING &&
                         is_empty(c, ead_terms_of_item(c, terms, 0), (scope){within.nesting + 1, false}));
}

static bool has_no_property(ead_schemas *c, const ead_terms *terms, ead_str name, scope within) {
    ead_terms inner = ead_terms_of_property(c, terms, name, false);
    if (ead_terms_have_test(&inner) || ead_terms_types(c, &inner) == 0)
        return is_empty(c, inner, within);
    ead_work_free(c->work, inner.data);
    return false;
}

static bool may_declare_more(const ead_terms *terms) {
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        if (term.role != EAD_IN_TEST && (term.kind >= EAD_ANY_OF || ead_term_value(term, 0)))
            return true;
    }
    return false;
}

static bool needs_undeclared_key(ead_schemas *c, const ead_terms *terms, const ead_interner *required) {
    ead_keys keys = ead_terms_keys(c, terms);
    bool needs = false;
    for (size_t i = 0; i < required->entries.count && !needs; i++)
        needs = ead_key_stays_out(c, terms, &keys, ead_name_at(required, i));
    ead_interner_free(c->work, &keys.names);
    return needs;
}

/* Tags are tried first, since a search of every property to its depth would take long. */
static bool has_no_object(ead_schemas *c, const ead_terms *terms, scope within) {
    if (counts_cross(c, terms, "minProperties", "maxProperties"))
        return true;
    if (within.nesting == MOST_NESTING)
        return false;
    within.generated &= !may_declare_more(terms);
    ead_interner names = {0};
    ead_terms_required(c, terms, &names);
    bool empty = false;
    const size_t depths[] = {MOST_NESTING, within.nesting + 1};
    for (size_t pass = 0; pass < 1 + (size_t)(depths[1] < MOST_NESTING); pass++)
        for (size_t i = 0; i < names.entries.count && !empty && c->proof_steps > 0; i++)
            empty =
                has_no_property(c, terms, ead_name_at(&names, i), (scope){depths[pass], within.generated});
    empty = empty || (within.generated && names.entries.count && needs_undeclared_key(c, terms, &names));
    ead_interner_free(c->work, &names);
    return empty;
}

static bool might_be_allowed(ead_schemas *c, const ead_terms *terms, ead_number_range range,
                             const json_t *value) {
    if (json_is_number(value) &&
        (json_number_value(value) < range.min || json_number_value(value) > range.max))
        return false;
    for (size_t i = 0; i < terms->count && json_is_string(value); i++)
        if (terms->data[i].kind == EAD_IN_DFA && !ead_dfa_has(terms->data[i].what, ead_json_str(value)))
            return false;
    return ead_terms_list(c, terms, value);
}

static bool has_no_value(ead_schemas *c, const ead_terms *terms, scope within) {
    unsigned types = ead_terms_types(c, terms);
    const ead_number_range range =
        types & EAD_T_NUMBER ? ead_terms_range(c, terms, false) : (ead_number_range){0};
    const size_t at = ead_terms_find(terms, EAD_ENUM, EAD_CONST);
    if (at < terms->count) {
        unsigned listed = 0;
        const json_t *value;
        for (size_t i = 0; (value = ead_term_value(terms->data[at], i)); i++)
            if (ead_type_of(value) & types & ~listed && might_be_allowed(c, terms, range, value))
                listed |= ead_type_of(value);
        types = listed;
    }
    if (types & (EAD_T_NULL | EAD_T_BOOLEAN))
        return false;
    if (types & EAD_T_NUMBER && range.min <= range.max)
        return false;
    if (types & EAD_T_STRING && !counts_cross(c, terms, "minLength", "maxLength"))
        return false;
    return (!(types & EAD_T_ARRAY) || has_no_array(c, terms, within)) &&
           (!(types & EAD_T_OBJECT) || has_no_object(c, terms, within));
}

/* Frees the terms. */
static bool is_empty(ead_schemas *c, ead_terms terms, scope within) {
    bool empty = false;
    if (c->proof_steps > 0) {
        c->proof_steps--;
        empty = has_no_value(c, &terms, within);
    }
    const size_t at = ead_next_choice(&terms);
    if (!empty && c->proof_steps > 0 && at < terms.count && terms.data[at].kind < EAD_SOME_ITEM) {
        ead_choices choices = ead_choices_of(c, &terms, at, false);
        empty = true;
        for (size_t i = 0; empty && i < choices.count; i++)
            empty = is_empty(c, ead_terms_replace(c, &terms, at, &choices.data[i]), within);
        ead_choices_free(c, &choices);
    }
    ead_work_free(c->work, terms.data);
    return empty;
}

bool ead_proves_empty(ead_schemas *c, ead_terms terms, bool generated) {
    c->proof_steps = MOST_LISTS;
    return is_empty(c, terms, (scope){0, generated});
}

bool ead_is_plainly_empty(ead_schemas *c, const ead_terms *terms) {
    c->proof_steps = MOST_LISTS;
    return has_no_value(c, terms, (scope){0, true});
}
