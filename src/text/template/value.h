/* Python's values, as far as a sandboxed template can tell them apart. They are passed by copy and point
 * into the arena, the compiled template or the caller's JSON. */
#ifndef EAD_TEXT_TEMPLATE_VALUE_H
#define EAD_TEXT_TEMPLATE_VALUE_H

#include "text/template/run.h"

typedef enum {
    TPL_ABSENT, /* an argument that was not given; templates never see it */
    TPL_NONE,
    TPL_BOOL,      /* integer */
    TPL_INT,       /* integer */
    TPL_FLOAT,     /* real, always finite; digits */
    TPL_UNDEFINED, /* bytes, size: the name that was not found */
    TPL_STRING,    /* bytes, size, store: valid UTF-8 */
    TPL_LIST,      /* items, size, store */
    TPL_TUPLE,     /* the same */
    TPL_RANGE,     /* integer, size, step */
    TPL_DICT,      /* items, store: `size` keys, each followed by its value */
    TPL_KEYS,      /* the three views of a dict, laid out like it */
    TPL_VALUES,
    TPL_ITEMS,
    TPL_GENERATOR, /* object */
    TPL_NAMESPACE, /* object */
    TPL_LOOP,      /* loop */
    TPL_MACRO,     /* node, frame */
    TPL_FUNCTION   /* builtin; for a method, items points to what it is bound to */
} tpl_kind;

/* Room for strings or items. Values are views of it, and one that ends at `used` may grow in place
 * without disturbing the others, which makes `ns.text = ns.text + more` linear over a conversation.
 * A string's marks follow the room for its bytes. */
typedef struct {
    size_t used, capacity; /* in bytes */
    _Alignas(8) char bytes[];
} tpl_store;

typedef struct tpl_value tpl_value;
typedef struct tpl_object tpl_object;
typedef struct tpl_loop tpl_loop;
typedef struct tpl_node tpl_node;
typedef struct tpl_frame tpl_frame;
typedef struct tpl_builtin tpl_builtin;

struct tpl_value {
    uint8_t kind;
    bool safe;     /* a Markup string, from `safe` or `escape`: it escapes whatever is added to it */
    ead_mark mark; /* of all of it; a string with a store has a mark for each byte instead */
    uint32_t size;
    union {
        int64_t integer;
        double real;
        const char *bytes;
        tpl_value *items;
        tpl_object *object;
        tpl_loop *loop;
        const tpl_node *node;
    };
    union {
        tpl_store *store; /* may be NULL */
        int64_t step;
        const char *digits; /* NULL, or how the input spelt a number that is too long to compute with */
        tpl_frame *frame;
        const tpl_builtin *builtin;
    };
};

struct tpl_object {
    tpl_value content; /* a namespace's dict, or what a generator has yet to give */
    size_t position;   /* in the arena */
    bool interrupted;  /* a generator was left part-way, at a point that we do not track */
};

#define TPL_EMPTY(of_kind) ((tpl_value){.kind = (of_kind)})

static inline tpl_value ead_tpl_bool(bool truth) {
    return (tpl_value){.kind = TPL_BOOL, .integer = truth};
}

static inline tpl_value ead_tpl_int(int64_t integer) {
    return (tpl_value){.kind = TPL_INT, .integer = integer};
}

/* Views text that outlives the value. */
static inline tpl_value ead_tpl_string(ead_str text) {
    return (tpl_value){.kind = TPL_STRING, .size = (uint32_t)text.size, .bytes = text.data};
}

static inline tpl_value ead_tpl_literal(const char *text) {
    return ead_tpl_string(ead_str_of(text));
}

static inline tpl_value ead_tpl_undefined(ead_str name) {
    return (tpl_value){.kind = TPL_UNDEFINED, .size = (uint32_t)name.size, .bytes = name.data};
}

static inline ead_str ead_tpl_view(tpl_value string) {
    return (ead_str){string.bytes, string.size};
}

static inline bool ead_tpl_is_whole(tpl_value value) {
    return value.kind == TPL_BOOL || value.kind == TPL_INT;
}

static inline bool ead_tpl_is_number(tpl_value value) {
    return ead_tpl_is_whole(value) || value.kind == TPL_FLOAT;
}

static inline bool ead_tpl_is_array(tpl_value value) {
    return value.kind == TPL_LIST || value.kind == TPL_TUPLE;
}

/* True for the kinds that ead_tpl_at reads. */
static inline bool ead_tpl_is_collection(tpl_value value) {
    return value.kind >= TPL_LIST && value.kind <= TPL_ITEMS;
}

/* False for an argument that was left out or is none. */
static inline bool ead_tpl_given(tpl_value value) {
    return value.kind != TPL_ABSENT && value.kind != TPL_NONE;
}

static inline tpl_value ead_tpl_or(tpl_value argument, tpl_value fallback) {
    return argument.kind == TPL_ABSENT ? fallback : argument;
}

tpl_value ead_tpl_float(tpl_run *run, double real);
tpl_value ead_tpl_object(tpl_run *run, tpl_kind kind, tpl_value content);
tpl_value ead_tpl_from_json(tpl_run *run, const json_t *json, ead_mark mark, const ead_template_input *input);
tpl_store *ead_tpl_store(tpl_run *run, size_t capacity, bool with_marks);

/* The marks of a store's bytes, from this one on. */
static inline ead_mark *ead_tpl_marks(const tpl_store *store, const char *byte) {
    return (ead_mark *)(store->bytes + store->capacity) + (byte - store->bytes);
}

/* "a string", "none": for messages. */
const char *ead_tpl_kind_name(tpl_value value);

/* Raises "<name> is undefined", if it is. */
void ead_tpl_need_defined(tpl_run *run, tpl_value value);

/* Raises "expected <wanted>, not <its kind>". */
_Noreturn void ead_tpl_mismatch(tpl_run *run, const char *wanted, tpl_value value);
tpl_value ead_tpl_need(tpl_run *run, tpl_value value, tpl_kind kind);
int64_t ead_tpl_need_int(tpl_run *run, tpl_value value);
double ead_tpl_need_real(tpl_run *run, tpl_value value);

bool ead_tpl_truth(tpl_value value);
bool ead_tpl_equal(tpl_run *run, tpl_value a, tpl_value b);

/* Negative, zero or positive. Raises for values that have no order. */
int ead_tpl_compare(tpl_run *run, tpl_value a, tpl_value b);

/* Returns a collection of what a loop over the value would give. This uses a generator up. */
tpl_value ead_tpl_iterate(tpl_run *run, tpl_value value);
tpl_value ead_tpl_at(tpl_value collection, size_t index);

/* Lengthens a list or tuple. Other values that share its items are not affected. */
void ead_tpl_push(tpl_run *run, tpl_value *list, tpl_value item);
void ead_tpl_push_all(tpl_run *run, tpl_value *list, tpl_value collection);

/* NULL if the key is missing. */
tpl_value *ead_tpl_find(tpl_run *run, tpl_value dict, tpl_value key);
bool ead_tpl_hashable(tpl_run *run, tpl_value value);

/* Changes a dict in place, so nothing else may share it yet. */
void ead_tpl_put(tpl_run *run, tpl_value *dict, tpl_value key, tpl_value value);

/* A list of the collection's items, in the stable order of their keys, which is as long. */
tpl_value ead_tpl_sorted(tpl_run *run, tpl_value collection, tpl_value keys, bool reverse);

#endif
