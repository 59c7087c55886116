/* Matches one JSON value, or one raw answer, byte by byte. JSON has one layout here: that of Python's
 * json.dumps.
 *
 * JSON nests the same way whichever branch of a schema it follows. So there is one stack, with a frame for
 * each open value, and a frame lists the shapes that the value may still have. When a value ends, the shapes
 * of the frame below that were waiting for one of those go on. No shape is twice in a frame, so branches that
 * look alike never multiply.
 *
 * A step leaves the old frames as they are and writes new ones after them. To go back, keep the old
 * ead_value. */
#ifndef EAD_GRAMMAR_VALUE_H
#define EAD_GRAMMAR_VALUE_H

#include "base/buffer.h"
#include "grammar/shapes.h"

/* A frame is a head and then its items. Notes, which history.h describes, lie between frames. */
typedef union {
    struct {
        uint32_t below, size; /* the root's frame is below itself */
        uint32_t notes;       /* the latest, or 0: a container's entries, or a text's letters */
        bool is_recorded;     /* this text must differ from earlier ones, so its letters are noted */
        bool has_rivals;      /* it might yet turn out to be one of those, or it is a numeral or a word */
        uint16_t zero;
    };
    struct {
        uint32_t state; /* of a text's automaton; of a container, its last member and its met demands */
        uint32_t count; /* of characters, items or properties, for as long as that matters */
        ead_shape *shape;
    };
    struct {
        uint32_t previous; /* the note before this one, or 0 */
        uint32_t length : 30, note_kind : 2;
        union {
            uint64_t letter;
            uint64_t stamp;
        };
    };
} ead_cell;

typedef struct {
    const uint32_t *codes;
    size_t length;
} ead_codes;

/* Zero at first, but for `marks`, which it owns. */
typedef struct {
    ead_cell *cells;
    size_t capacity;
    uint64_t *marks;      /* for each shape and declared key: the last set that it was put in */
    uint64_t mark, stamp; /* the current set of shapes, and of keys */
    ead_codes *rivals;    /* history.c's scratch */
    size_t rivals_capacity;
    bool failed; /* memory ran out, so a step may have been refused wrongly */
} ead_frames;

void ead_frames_free(ead_frames *m);

static inline bool ead_frames_reserve(ead_frames *m, size_t count) {
    if (count <= m->capacity || EAD_RESERVE(m->cells, m->capacity, count))
        return true;
    m->failed = true;
    return false;
}

typedef enum {
    EAD_NO_VALUE, /* none is being matched, or it has failed */
    EAD_BEFORE_VALUE,
    EAD_BEFORE_FIRST,
    EAD_BEFORE_KEY,
    EAD_AFTER_KEY,
    EAD_AFTER_COLON,
    EAD_AFTER_VALUE,
    EAD_AFTER_COMMA,
    EAD_IN_BARE,
    EAD_IN_RAW,
    EAD_IN_STRING,
    EAD_IN_ESCAPE,
    EAD_IN_HEX,
    EAD_BEFORE_LOW_SLASH, /* between the halves of a surrogate pair */
    EAD_BEFORE_LOW_U,
    EAD_IN_LOW_HEX,
    EAD_AFTER_ROOT
} ead_phase;

/* A place within a value. It has no padding, so it can be part of a key. */
typedef struct {
    uint32_t top, used; /* the innermost frame, and the first free cell */
    uint32_t low, high; /* the codes that an unfinished character can still have */
    uint16_t unit;      /* the digits of a \u escape so far */
    uint8_t digits;
    uint8_t missing; /* bytes of an unfinished character */
    uint8_t phase;
    bool in_key;
    uint16_t first_unit; /* of a surrogate pair, until its second is complete */
} ead_value;

/* The place before a value of this root, with frames from the cell `used` on. For NULL it has no value. */
ead_value ead_value_begin(ead_frames *m, ead_shape *root, uint32_t used);

/* Returns false, and spoils the place, if no value goes on with this byte. */
bool ead_value_byte(ead_frames *m, ead_value *p, uint8_t byte);

bool ead_value_is_complete(const ead_frames *m, const ead_value *p);

static inline bool ead_value_in_string(const ead_value *p) {
    return p->phase >= EAD_IN_STRING && p->phase <= EAD_IN_LOW_HEX;
}

/* Whether a key comes next, unless the object ends. */
bool ead_value_wants_key(const ead_frames *m, const ead_value *p);

/* Whether the place is in the outermost container, or in a numeral or a word that is directly in it. */
bool ead_value_is_outermost(const ead_frames *m, const ead_value *p);

/* Whether the string so far is one that an enum or a const lists. */
bool ead_value_is_listed(const ead_frames *m, const ead_value *p);

/* Whether no pattern, format or list of values bears on the rest of the string. */
bool ead_value_is_any_text(const ead_frames *m, const ead_value *p);

/* Whether so many branches are open that a mask would take too long. */
bool ead_value_is_too_broad(const ead_frames *m, const ead_value *p);

/* Copies the frames that the place needs to the cells from `at` on, which are free, and returns how many
 * cells that took. They and p->top are numbered as if the copy began at `base`, to where the caller then
 * moves it. */
uint32_t ead_value_gather(ead_frames *m, ead_value *p, uint32_t at, uint32_t base);

#endif
