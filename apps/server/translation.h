/* Rewrites another protocol's request as a chat, so that one conversation gives the same ids by every route,
 * and the same fields are applied or refused. A refusal is put back into the request's own words.
 *
 * The calls that return nothing only note that memory ran out, and starting the job then refuses. */
#ifndef EAD_SERVER_TRANSLATION_H
#define EAD_SERVER_TRANSLATION_H

#include "job.h"

typedef struct {
    exchange *x;
    const char *list;           /* what the request calls its conversation */
    char origin[48];            /* the part of the request that is being read, such as "input[3]" */
    json_t *chat, *sources;     /* the chat's fields, and what the request calls each */
    json_t *messages, *origins; /* likewise */
    json_t *tools, *listed;     /* those that may be called, and those of them that the prompt lists */
} translation;

translation begin_translation(exchange *x, const char *list);
void free_translation(translation *t);

/* ---- Fields ---- */

/* What a protocol does with a field of its own. */
typedef enum {
    READ,   /* its reader takes care of it, or it changes nothing */
    HINTED, /* a reply that disregards it is still what was asked for, so it is only named */
    REFUSED /* unless it is null, false or empty */
} treatment;

typedef struct {
    const char *name;
    treatment treatment;
} own_field;

/* Treats the fields that are listed, up to one without a name. The others mean what they do in a chat. */
bool take_fields(translation *t, json_t *body, const own_field *own);

/* Sets a field of the chat from one that the request calls `source`, and takes over the value. */
bool set_field(translation *t, const char *name, json_t *value, const char *source);

/* The same for a value that is borrowed, and does nothing if that is NULL. */
bool copy_field(translation *t, const char *name, json_t *value, const char *source);

/* ---- The conversation. Values are borrowed. ---- */

/* Says which part of the request the next calls come from, and a refusal is about. */
void read_from(translation *t, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
bool refuse_part(translation *t, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

/* Refuses the members in which other APIs keep what a model is meant to see, and names the other unknown
 * ones. */
bool check_message_members(translation *t, json_t *message, const char *const *known);

void begin_message(translation *t, const char *role);

/* The last message if it has this role, or else NULL. */
const json_t *last_message(const translation *t, const char *role);

/* Begins an assistant's message unless the last is one. A protocol may send one turn in several pieces. */
void join_reply(translation *t);

/* These add to the last message. A text or some reasoning is parted from the one before it by a line break.
 */
void add_text(translation *t, json_t *text);
void add_reasoning(translation *t, json_t *text);
void add_call(translation *t, json_t *id, json_t *name, json_t *arguments);

/* Begins the message that holds a call's result. */
void add_result(translation *t, json_t *id);

/* A tool in a chat's shape, or NULL when memory runs out. All but the name may be NULL. */
json_t *tool_json(json_t *name, json_t *description, json_t *parameters, json_t *strict);

/* Takes over the tool. One that is not `listed` may be called all the same. */
void add_tool(translation *t, json_t *tool, bool listed);

/* A choice that forces a call of this tool, or NULL when memory runs out. */
json_t *forced_call(json_t *name);

/* ---- The end ---- */

/* Submits the chat as the job's. */
bool submit_translation(translation *t, job *j);

/* Answers with the number of the prompt's tokens, after these members of the answer. */
bool count_translation(translation *t, const char *before);

#endif
