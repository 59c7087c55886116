/* The outline of a reply, as a graph over bytes: its markers, its free text, and where JSON or a pattern
 * takes over. An answer with a form is matched beside the script, until a marker shows that it is none. */
#ifndef EAD_GRAMMAR_SCRIPT_H
#define EAD_GRAMMAR_SCRIPT_H

#include "grammar/schema.h"
#include "text/conventions.h"

/* Scenes, cues and tools are numbered from 1; 0 is none. */
typedef struct {
    uint32_t cues;      /* the first of a chain */
    uint32_t otherwise; /* the scene that takes a byte for which this has no cue */
    bool free;          /* with neither, any character stays here */
    bool ends;          /* the reply may end here */
    bool reasoning;
    bool partial;     /* the bytes that led here may yet turn out to be a marker, or text */
    bool near_effect; /* a text with no > and no " can have one of the effects below, or be refused */

    /* What coming here does. */
    bool begins_answer, ends_answer;
    bool needs_answer;        /* this is white space, which only the answer's form can allow */
    bool after_colon;         /* a space usually comes before the arguments */
    uint32_t tool;            /* this is the end of that tool's name */
    uint32_t after_arguments; /* the script waits here for the arguments, and then goes on there */
} ead_scene;

typedef struct {
    uint32_t next, scene; /* a cue to no scene is a ban */
    uint8_t byte;
    bool rare; /* it is allowed, but another spelling is the usual one */
} ead_cue;

enum { EAD_LONGEST_TOOL_NAME = 64 };

typedef struct {
    char name[EAD_LONGEST_TOOL_NAME + 1];
    ead_shape *arguments; /* a root; NULL if it must not be called */
} ead_script_tool;

typedef struct {
    const ead_convention *convention;
    EAD_LIST(ead_scene) scenes;
    EAD_LIST(ead_cue) cues;
    EAD_LIST(ead_script_tool) tools;
    uint32_t start, out_of_budget;
    ead_shape *answer; /* a root, or NULL */
} ead_script;

/* Keeps *field at the name of the setting that a failure would be due to. */
void ead_script_compile(ead_schemas *schemas, const ead_constraint *constraint, ead_script *out,
                        const char **field);

static inline const ead_cue *ead_cue_for(const ead_script *script, uint32_t scene, uint8_t byte) {
    for (uint32_t at = script->scenes.data[scene].cues; at; at = script->cues.data[at].next)
        if (script->cues.data[at].byte == byte)
            return &script->cues.data[at];
    return NULL;
}

#endif
