#include "grammar/match.h"

static bool take_character(ead_open_character *c, uint8_t byte) {
    if (c->missing) {
        const bool continues = byte >= c->least && byte <= c->most;
        *c = c->missing > 1 ? (ead_open_character){(uint8_t)(c->missing - 1), 0x80, 0xBF}
                            : (ead_open_character){0};
        return continues;
    }
    if (byte < 0x80)
        return true;
    *c = (ead_open_character){
        .missing = (uint8_t)(1 + (byte >= 0xE0) + (byte >= 0xF0)),
        .least = byte == 0xE0   ? 0xA0
                 : byte == 0xF0 ? 0x90
                                : 0x80,
        .most = byte == 0xED   ? 0x9F
                : byte == 0xF4 ? 0x8F
                               : 0xBF,
    };
    return byte >= 0xC2 && byte <= 0xF4;
}

static void begin_value(ead_matcher *m, ead_place *p, ead_shape *root) {
    p->tracks[0] = (ead_track){.value = ead_value_begin(&m->frames, root, ead_place_used(p))};
}

static void begin_call(ead_matcher *m, ead_place *p, const ead_scene *scene) {
    const ead_script_tool *tool = &m->script->tools.data[p->tool - 1];
    if (m->calls)
        ead_buffer_printf(m->calls, "{\"name\": \"%s\", \"arguments\": ", tool->name);
    begin_value(m, p, tool->arguments);
    p->in_call =
        p->tracks[0].value.phase != EAD_NO_VALUE && ead_arguments_begin(m, p->tracks, scene->after_colon);
    if (!p->in_call) /* memory ran out */
        p->scene = 0;
}

static void enter(ead_matcher *m, ead_place *p, uint32_t number) {
    const ead_scene *scene = &m->script->scenes.data[number];
    p->scene = scene->needs_answer && p->tracks[0].value.phase == EAD_NO_VALUE ? 0 : number;
    if (scene->tool)
        p->tool = scene->tool;
    if (scene->after_arguments)
        begin_call(m, p, scene);
    else if (scene->begins_answer || scene->ends_answer)
        begin_value(m, p, scene->begins_answer ? m->script->answer : NULL);
}

static bool take_arguments(ead_matcher *m, ead_place *p, uint8_t byte) {
    if (!ead_arguments_byte(m, p->tracks, &p->forked, byte))
        return false;
    if (p->tracks[0].value.phase != EAD_AFTER_ROOT)
        return true;
    if (m->calls)
        ead_buffer_add_byte(m->calls, '}');
    begin_value(m, p, NULL);
    p->scene = m->script->scenes.data[p->scene].after_arguments;
    p->tool = 0;
    p->in_call = false;
    return true;
}

/* Returns false only if the byte begins a call's arguments, and they refuse it. */
static bool take_cue(ead_matcher *m, ead_place *p, uint8_t byte) {
    const ead_scene *scenes = m->script->scenes.data;
    const ead_cue *cue;
    while (!(cue = ead_cue_for(m->script, p->scene, byte)) && scenes[p->scene].otherwise) {
        m->left_marker = true;
        p->scene = scenes[p->scene].otherwise;
        if (scenes[p->scene].after_arguments) {
            enter(m, p, p->scene);
            return p->in_call && take_arguments(m, p, byte);
        }
        p->tool = 0;
    }
    m->in_marker = cue && cue->scene;
    if (cue && !(cue->rare && m->only_usual))
        enter(m, p, cue->scene);
    else if (cue || !scenes[p->scene].free)
        p->scene = 0;
    m->left_marker |= p->scene == 0;
    return true;
}

ead_place ead_match_start(ead_matcher *m) {
    ead_place p = {0};
    enter(m, &p, m->script->start);
    return p;
}

bool ead_match_byte(ead_matcher *m, ead_place *p, uint8_t byte) {
    ead_value *answer = &p->tracks[0].value;
    m->left_marker = m->in_marker = false;
    if (p->in_call)
        return take_arguments(m, p, byte);
    if (!p->scene)
        return ead_value_byte(&m->frames, answer, byte);
    const bool within_text = p->character.missing && !m->script->scenes.data[p->scene].partial;
    if (!take_character(&p->character, byte))
        return false;
    if (answer->phase != EAD_NO_VALUE && !ead_value_byte(&m->frames, answer, byte))
        begin_value(m, p, NULL);
    if (!within_text && !take_cue(m, p, byte))
        return false;
    if (!p->scene || p->in_call)
        p->character = (ead_open_character){0};
    return p->scene || answer->phase != EAD_NO_VALUE;
}

bool ead_match_is_complete(const ead_matcher *m, const ead_place *p) {
    if (p->in_call || p->character.missing)
        return false;
    return m->script->scenes.data[p->scene].ends || ead_value_is_complete(&m->frames, &p->tracks[0].value);
}

void ead_match_compact(ead_matcher *m, ead_place *p) {
    const uint32_t end = ead_place_used(p);
    uint32_t used = 0;
    for (size_t i = 0; i <= p->forked; i++)
        used += ead_value_gather(&m->frames, &p->tracks[i].value, end + used, used);
    if (used)
        memmove(m->frames.cells, m->frames.cells + end, used * sizeof *m->frames.cells);
    for (size_t i = 0; i <= p->forked; i++)
        p->tracks[i].value.used = used;
}
