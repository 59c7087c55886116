/* Adds a convention's patterns to a script's graph. The graph stays deterministic, because patterns that
 * begin alike share their scenes as far as they agree. */
#ifndef EAD_GRAMMAR_GRAPH_H
#define EAD_GRAMMAR_GRAPH_H

#include "grammar/script.h"

typedef struct {
    ead_work *work;
    ead_script *script;
} ead_graph;

/* The scenes in which a text may have left the reply. From a `rare` one, it usually goes on in another way.
 */
typedef struct {
    uint32_t scene;
    bool rare;
} ead_tip;

typedef EAD_LIST(ead_tip) ead_tips;

uint32_t ead_graph_scene(ead_graph g, ead_scene scene);
void ead_graph_cue(ead_graph g, uint32_t from, char byte, uint32_t to);

ead_tips ead_tips_of(ead_graph g, uint32_t scene);
void ead_tips_add(ead_graph g, ead_tips *tips, ead_tips more);

/* Adds the pattern, which may be NULL, after each of `from`, and returns where it ends. Those are all free
 * text that falls back to the same scene, or none is. Free text that leaves the pattern half way goes on from
 * where that text would have been. That loses no match, since a marker that can come anywhere has its first
 * byte only once. */
ead_tips ead_graph_extend(ead_graph g, ead_tips from, const char *pattern);

/* The same for a pattern that leads to a given scene, or with 0 is banned. Only one that ends with a plain
 * byte may be in free text. */
void ead_graph_link(ead_graph g, ead_tips from, const char *pattern, uint32_t to);

/* Sets `near_effect` on each scene, and keeps the graph. */
void ead_graph_finish(ead_graph g);

#endif
