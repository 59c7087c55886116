/* How each family of models marks its reasoning and writes its calls of tools. A convention is one row of one
 * table, from which come the masks, the reading of replies, the probe of a template, and which special tokens
 * are text or end a reply. */
#ifndef EAD_TEXT_CONVENTIONS_H
#define EAD_TEXT_CONVENTIONS_H

#include "base/base.h"
#include "eadem/eadem.h"

/* A *pattern* is text in which these bytes have a meaning. Of a group's alternatives the first is the usual
 * one, which is drafted. */
#define EAD_GROUP "\x01"
#define EAD_OR "\x02"
#define EAD_END_GROUP "\x03"
#define EAD_INDENT "\x04"  /* a few spaces or tabs, usually none */
#define EAD_CALL_ID "\x05" /* nine letters or digits */

/* How a call's arguments are written. */
typedef enum {
    EAD_SYNTAX_EXACT_JSON, /* in the one layout that a form has */
    EAD_SYNTAX_JSON,       /* with any usual white space, and also with Python's True, False and None */
    EAD_SYNTAX_GEMMA,      /* JSON with bare keys, no spaces, and raw strings between `quote`s */
    EAD_SYNTAX_TAGS        /* a pair of tags for each argument, around a raw string or JSON */
} ead_syntax;

/* A tag that may stand on a new line says whether it usually does. */
typedef enum { EAD_SAME_LINE, EAD_USUALLY_NEW_LINE, EAD_RARELY_NEW_LINE } ead_line_break;

typedef struct {
    const char *text;
    ead_line_break before;
} ead_tag;

/* key_open KEY key_close value_open VALUE value_close ... end. If there is a json_open, it stands for
 * value_open where the value is no string. Otherwise the schema decides which a value is. */
typedef struct {
    ead_tag key_open, key_close, value_open, json_open, value_close, end;
} ead_tags;

/* One way to write calls, in patterns:
 *
 *     trigger open CALL separator CALL ... close
 *     CALL = before_name NAME after_name ARGUMENTS after_arguments
 *
 * A trigger may come anywhere in free text, and a call must follow it. Without one, the calls are the whole
 * answer, and it is text unless it gets as far as a known tool's arguments. A missing pattern is empty, but
 * with no separator there is only one call. */
typedef struct {
    const char *trigger, *open, *before_name, *after_name, *after_arguments, *separator, *close;
} ead_call_spelling;

typedef struct {
    const char *open, *close;
    const char *cut;   /* what is forced when the budget is spent */
    bool call_ends_it; /* its models sometimes go straight from reasoning to a call */
} ead_reasoning_markers;

/* Harmony's reply is a run of messages, each with a header. `close` above ends one. */
typedef struct {
    const char *next;     /* what stands between that and the next header */
    const char *answer;   /* the header of the answer, as a pattern */
    const char *preamble; /* that of a remark before a call */
} ead_headers;

enum { EAD_MOST_SPELLINGS = 4, EAD_MOST_MARKERS = 8 };

typedef struct {
    const char *name;
    const char
        *signs[2]; /* a template that has it shows one of these when it renders a call of EAD_PROBE_NAME */
    ead_reasoning_markers reasoning;
    ead_headers headers;
    ead_call_spelling spellings[EAD_MOST_SPELLINGS]; /* the usual one first */
    ead_syntax syntax;
    const char *quote;
    ead_tags tags;

    /* In a vocabulary that has the first of the markers, these special tokens are text, and these end a
     * reply. */
    const char *markers[EAD_MOST_MARKERS], *ends[3];
} ead_convention;

#define EAD_PROBE_NAME "probe_name"
#define EAD_MARKER_SPACE " \n\t\r"

/* These four are text in every vocabulary and grammar. Calls that a template cannot show are written so too.
 */
#define EAD_THINK_OPEN "<think>"
#define EAD_THINK_CLOSE "</think>"
#define EAD_CALL_OPEN "<tool_call>"
#define EAD_CALL_CLOSE "</tool_call>"

enum { EAD_LAST_TOOL_FORMAT = EAD_TOOLS_GRANITE };

/* That of a format under a version of the grammar. EAD_TOOLS_UNSET has <think>, and no calls. */
const ead_convention *ead_convention_of(ead_tool_format format, uint32_t grammar);

static inline size_t ead_spelling_count(const ead_convention *c) {
    size_t count = 0;
    while (count < EAD_MOST_SPELLINGS && c->spellings[count].after_name)
        count++;
    return count;
}

#endif
