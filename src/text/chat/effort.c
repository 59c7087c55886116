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

/* A template may take a word that it does not know for its default, which is seldom the least or the most. */
static bool takes(ead_prober *p, ead_effort effort) {
    return ead_accepts_variable(p, EAD_EFFORT_VARIABLE, name_of(effort)) &&
           ((effort >= EAD_EFFORT_LOW && effort <= EAD_EFFORT_HIGH) ||
            ead_tells_apart(p, EAD_EFFORT_VARIABLE, name_of(effort), json_string("unknown")));
}

/* The nearest effort that the template takes, looking upwards first. One that prints any word is gpt-oss's or
 * like it, whose models know three. */
static ead_effort nearest_effort(ead_prober *p, ead_effort wanted) {
    if (ead_prints_variable(p, EAD_EFFORT_VARIABLE))
        return wanted < EAD_EFFORT_LOW ? EAD_EFFORT_LOW : wanted > EAD_EFFORT_HIGH ? EAD_EFFORT_HIGH : wanted;
    for (ead_effort effort = wanted; effort <= EAD_EFFORT_MAX; effort++)
        if (effort != EAD_EFFORT_AUTO && takes(p, effort))
            return effort;
    for (ead_effort effort = wanted; effort > EAD_EFFORT_AUTO; effort--)
        if (ead_accepts_variable(p, EAD_EFFORT_VARIABLE, name_of(effort)))
            return effort;
    return wanted;
}

/* Returns the budget that makes up for what the template cannot ask. */
static size_t set_effort(ead_prober *p, json_t *variables, ead_effort wanted) {
    const ead_effort effort = nearest_effort(p, wanted);
    set(p, variables, EAD_EFFORT_VARIABLE, name_of(effort));
    if (wanted > EAD_EFFORT_LOW)
        return EAD_NO_BUDGET;
    const bool lowered = effort < EAD_EFFORT_HIGH &&
                         ead_tells_apart(p, EAD_EFFORT_VARIABLE, name_of(effort), name_of(EAD_EFFORT_HIGH));
    if (wanted == EAD_EFFORT_NONE)
        return lowered && effort == EAD_EFFORT_NONE ? EAD_NO_BUDGET : 0;
    return lowered ? EAD_NO_BUDGET : wanted == EAD_EFFORT_LOW ? LOW_BUDGET : MINIMAL_BUDGET;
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
    if (effort == EAD_EFFORT_AUTO && !switched && takes(p, EAD_EFFORT_NONE) &&
        !ead_tells_apart(p, EAD_EFFORT_VARIABLE, name_of(EAD_EFFORT_NONE), json_null()))
        effort = EAD_EFFORT_HIGH; /* the template has no switch, and its default effort is none */
    const bool settled = effort == EAD_EFFORT_AUTO || (effort == EAD_EFFORT_NONE && switched);
    if (!settled && !ead_json_member(variables, EAD_EFFORT_VARIABLE))
        *budget = set_effort(p, variables, effort);
    return EAD_OK;
}
