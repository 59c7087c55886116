#include "text/chat/effort.h"

#include "base/chat_fields.h"

enum { MINIMAL_BUDGET = 256, LOW_BUDGET = 1024 };

static const char *const switches[] = {EAD_THINKING_SWITCHES};

static void set(ead_prober *p, json_t *variables, const char *name, json_t *value) {
    p->failed |= json_object_set_new(variables, name, value) != 0;
}

/* Sets the switches that the caller has not, and returns whether the template obeys any. */
static bool set_switches(ead_prober *p, json_t *variables, bool on) {
    bool obeyed = false;
    for (size_t i = 0; i < EAD_COUNT(switches); i++) {
        const bool is_switch = ead_tells_apart(p, switches[i], json_true(), json_false());
        /* The first is so usual that a template may read it only on paths that the probe does not take. */
        if ((is_switch || i == 0) && !ead_json_member(variables, switches[i]))
            set(p, variables, switches[i], json_boolean(on));
        obeyed |= is_switch;
    }
    return obeyed;
}

static json_t *name_of(ead_effort effort) {
    return json_string(ead_effort_name(effort));
}

/* The nearest effort that the template takes, looking upwards first. One that prints any word is gpt-oss's or
 * like it, whose models know three. */
static ead_effort nearest_effort(ead_prober *p, ead_effort wanted) {
    if (ead_prints_variable(p, EAD_EFFORT_VARIABLE))
        return wanted < EAD_EFFORT_LOW ? EAD_EFFORT_LOW : wanted > EAD_EFFORT_HIGH ? EAD_EFFORT_HIGH : wanted;
    for (ead_effort effort = wanted; effort <= EAD_EFFORT_MAX; effort++)
        if (effort != EAD_EFFORT_AUTO && ead_accepts_variable(p, EAD_EFFORT_VARIABLE, name_of(effort)))
            return effort;
    for (ead_effort effort = wanted; effort > EAD_EFFORT_AUTO; effort--)
        if (ead_accepts_variable(p, EAD_EFFORT_VARIABLE, name_of(effort)))
            return effort;
    return wanted;
}

/* Returns whether the template now asks for less than its high effort. */
static bool set_effort(ead_prober *p, json_t *variables, ead_effort wanted) {
    const ead_effort effort = nearest_effort(p, wanted);
    set(p, variables, EAD_EFFORT_VARIABLE, name_of(effort));
    return effort < EAD_EFFORT_HIGH &&
           ead_tells_apart(p, EAD_EFFORT_VARIABLE, name_of(effort), name_of(EAD_EFFORT_HIGH));
}

/* A template with no switch, whose default effort is none, is turned on by an effort. */
static bool is_off_by_default(ead_prober *p) {
    return ead_accepts_variable(p, EAD_EFFORT_VARIABLE, name_of(EAD_EFFORT_NONE)) &&
           !ead_accepts_variable(p, EAD_EFFORT_VARIABLE, json_string("unknown"));
}

static ead_effort obey_switches(const json_t *variables, ead_effort effort) {
    for (size_t i = 0; i < EAD_COUNT(switches); i++) {
        const json_t *given = json_object_get(variables, switches[i]);
        if (json_is_boolean(given))
            return json_is_false(given)       ? EAD_EFFORT_NONE
                   : effort > EAD_EFFORT_NONE ? effort
                                              : EAD_EFFORT_AUTO;
    }
    return effort;
}

ead_status ead_apply_effort(ead_prober *p, const char *effort_name, json_t *variables, size_t *budget,
                            ead_error *err) {
    ead_effort effort = EAD_EFFORT_UNSET;
    *budget = EAD_NO_BUDGET;
    if (effort_name)
        EAD_TRY(ead_effort_parse(ead_str_of(effort_name), "reasoning_effort", &effort, err));
    effort = obey_switches(variables, effort);
    if (effort == EAD_EFFORT_UNSET)
        return EAD_OK;
    const bool switched = set_switches(p, variables, effort != EAD_EFFORT_NONE);
    if (effort == EAD_EFFORT_AUTO && !switched && is_off_by_default(p))
        effort = EAD_EFFORT_HIGH;
    if (effort == EAD_EFFORT_AUTO || ead_json_member(variables, EAD_EFFORT_VARIABLE))
        return EAD_OK;
    if (set_effort(p, variables, effort))
        return EAD_OK;
    if (effort == EAD_EFFORT_NONE && !switched)
        *budget = 0;
    else if (effort == EAD_EFFORT_MINIMAL || effort == EAD_EFFORT_LOW)
        *budget = effort == EAD_EFFORT_LOW ? LOW_BUDGET : MINIMAL_BUDGET;
    return EAD_OK;
}
