#include "grammar/graph.h"

enum { WIDEST_INDENT = 8, CALL_ID_LENGTH = 9 };

uint32_t ead_graph_scene(ead_graph g, ead_scene scene) {
    EAD_PUSH(g.work, g.script->scenes, scene);
    return (uint32_t)g.script->scenes.count - 1;
}

static void add_cue(ead_graph g, ead_tip from, char byte, uint32_t to) {
    ead_scene *scene = &g.script->scenes.data[from.scene];
    EAD_PUSH(g.work, g.script->cues,
             (ead_cue){.next = scene->cues, .scene = to, .byte = (uint8_t)byte, .rare = from.rare});
    scene->cues = (uint32_t)g.script->cues.count - 1;
}

void ead_graph_cue(ead_graph g, uint32_t from, char byte, uint32_t to) {
    add_cue(g, (ead_tip){.scene = from}, byte, to);
}

/* ---- Tips ---- */

static void add_tip(ead_graph g, ead_tips *tips, ead_tip tip) {
    enum { MOST_COMPARED = 64 }; /* longer lists are the ends of tools' names, which all differ */
    ead_work_spend(g.work, 16);
    for (size_t i = 0; i < tips->count && i < MOST_COMPARED; i++) {
        if (tips->data[i].scene == tip.scene) {
            tips->data[i].rare &= tip.rare;
            return;
        }
    }
    EAD_PUSH(g.work, *tips, tip);
}

ead_tips ead_tips_of(ead_graph g, uint32_t scene) {
    ead_tips tips = {0};
    add_tip(g, &tips, (ead_tip){.scene = scene});
    return tips;
}

static ead_tips copy_of(ead_graph g, ead_tips tips, bool rare) {
    ead_tips copy = {0};
    for (size_t i = 0; i < tips.count; i++)
        add_tip(g, &copy, (ead_tip){.scene = tips.data[i].scene, .rare = tips.data[i].rare || rare});
    return copy;
}

void ead_tips_add(ead_graph g, ead_tips *tips, ead_tips more) {
    for (size_t i = 0; i < more.count; i++)
        add_tip(g, tips, more.data[i]);
}

static void merge(ead_graph g, ead_tips *tips, ead_tips more) {
    ead_tips_add(g, tips, more);
    ead_work_free(g.work, more.data);
}

/* ---- Patterns. Each of these uses its tips up. ---- */

static ead_scene partial_after(ead_graph g, uint32_t from) {
    const ead_scene origin = g.script->scenes.data[from];
    return (ead_scene){
        .otherwise = !origin.free       ? 0
                     : origin.otherwise ? origin.otherwise
                                        : from,
        .free = origin.free,
        .ends = origin.free && origin.ends,
        .reasoning = origin.reasoning,
        .partial = true,
    };
}

/* Takes one of the bytes. The tips that have no cue for it yet share one new scene. */
static ead_tips take_one_of(ead_graph g, ead_tips from, ead_str bytes) {
    ead_tips to = {0};
    uint32_t fresh = 0;
    for (const ead_tip *tip = from.data; tip < from.data + from.count; tip++) {
        for (const char *byte = bytes.data; byte < bytes.data + bytes.size; byte++) {
            ead_cue *cue = (ead_cue *)ead_cue_for(g.script, tip->scene, (uint8_t)*byte);
            if (cue) {
                cue->rare &= tip->rare;
            } else {
                fresh = fresh ? fresh : ead_graph_scene(g, partial_after(g, tip->scene));
                add_cue(g, *tip, *byte, fresh);
            }
            if (!cue || cue->scene)
                add_tip(g, &to, (ead_tip){.scene = cue ? cue->scene : fresh, .rare = tip->rare});
        }
    }
    ead_work_free(g.work, from.data);
    return to;
}

static ead_tips take_indent(ead_graph g, ead_tips from) {
    ead_tips last = copy_of(g, from, true);
    for (size_t i = 0; i < WIDEST_INDENT; i++) {
        last = take_one_of(g, last, ead_str_of(" \t"));
        ead_tips_add(g, &from, last);
    }
    ead_work_free(g.work, last.data);
    return from;
}

static ead_tips take_call_id(ead_graph g, ead_tips from) {
    static const char bytes[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    for (size_t i = 0; i < CALL_ID_LENGTH; i++)
        from = take_one_of(g, from, ead_str_of(bytes));
    return from;
}

static ead_tips take_sequence(ead_graph g, ead_tips from, const char **at, const char *end);

static ead_tips take_group(ead_graph g, ead_tips from, const char **at, const char *end) {
    ead_tips to = {0};
    for (bool rare = false, more = true; more; rare = true) {
        merge(g, &to, take_sequence(g, copy_of(g, from, rare), at, end));
        more = *(*at)++ == *EAD_OR;
    }
    ead_work_free(g.work, from.data);
    return to;
}

/* Stops at the end of an alternative. */
static ead_tips take_sequence(ead_graph g, ead_tips from, const char **at, const char *end) {
    while (*at < end && **at != *EAD_OR && **at != *EAD_END_GROUP) {
        const char *element = (*at)++;
        if (*element == *EAD_GROUP)
            from = take_group(g, from, at, end);
        else if (*element == *EAD_INDENT)
            from = take_indent(g, from);
        else if (*element == *EAD_CALL_ID)
            from = take_call_id(g, from);
        else
            from = take_one_of(g, from, (ead_str){element, 1});
    }
    return from;
}

ead_tips ead_graph_extend(ead_graph g, ead_tips from, const char *pattern) {
    pattern = pattern ? pattern : "";
    return take_sequence(g, copy_of(g, from, false), &pattern, pattern + strlen(pattern));
}

void ead_graph_link(ead_graph g, ead_tips from, const char *pattern, uint32_t to) {
    const char *end = pattern + strlen(pattern);
    const bool ends_plainly = end > pattern && (uint8_t)end[-1] > *EAD_CALL_ID;
    const ead_tips last = take_sequence(g, copy_of(g, from, false), &pattern, end - ends_plainly);
    for (const ead_tip *tip = last.data; tip < last.data + last.count; tip++) {
        assert(ends_plainly || !g.script->scenes.data[tip->scene].free);
        if (!ends_plainly)
            g.script->scenes.data[tip->scene].otherwise = to;
        else if (!ead_cue_for(g.script, tip->scene, (uint8_t)end[-1]))
            add_cue(g, *tip, end[-1], to);
    }
    ead_work_free(g.work, last.data);
}

/* ---- What lets a mask take a slice whole ---- */

static bool has_effect(const ead_scene *s) {
    return !s->free || s->begins_answer || s->ends_answer;
}

static bool is_near_effect(const ead_script *script, const ead_scene *s) {
    const ead_scene *scenes = script->scenes.data;
    bool near = s->otherwise && (scenes[s->otherwise].near_effect || scenes[s->otherwise].after_arguments);
    for (uint32_t at = s->cues; at && !near; at = script->cues.data[at].next) {
        const ead_cue *cue = &script->cues.data[at];
        near = cue->byte != '>' && cue->byte != '"' &&
               (has_effect(&scenes[cue->scene]) || scenes[cue->scene].near_effect);
    }
    return near;
}

void ead_graph_finish(ead_graph g) {
    ead_script *script = g.script;
    for (bool changed = true; changed;) {
        changed = false;
        ead_work_spend(g.work, script->cues.count);
        for (size_t i = script->scenes.count; i-- > 1;) {
            ead_scene *scene = &script->scenes.data[i];
            if (!scene->near_effect && is_near_effect(script, scene))
                scene->near_effect = changed = true;
        }
    }
    ead_work_keep(script->scenes.data);
    ead_work_keep(script->cues.data);
}
