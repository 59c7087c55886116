/* The global functions: Jinja's own, and the two that transformers adds. */
#include "text/template/builtins.h"

enum { MAX_RANGE = 100000 }; /* the sandbox's limit */

static tpl_value function_range(tpl_run *run, const tpl_call *call) {
    bool counted = call->arg[1].kind == TPL_ABSENT;
    int64_t start = counted ? 0 : ead_tpl_need_int(run, call->arg[0]);
    int64_t stop = ead_tpl_need_int(run, call->arg[!counted]);
    int64_t step = ead_tpl_need_int(run, ead_tpl_or(call->arg[2], ead_tpl_int(1)));
    if (step == 0)
        ead_tpl_raise(run, "a range's step cannot be zero");
    uint64_t count = 0;
    if (step > 0 && start < stop)
        count = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    if (step < 0 && start > stop)
        count = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (count > MAX_RANGE)
        ead_tpl_raise(run, "a range may hold at most %d numbers", MAX_RANGE);
    return (tpl_value){.kind = TPL_RANGE, .size = (uint32_t)count, .integer = start, .step = step};
}

/* Adds a mapping's items, or a sequence of pairs. */
static void update(tpl_run *run, tpl_value *dict, tpl_value source) {
    ead_tpl_need_defined(run, source);
    if (source.kind == TPL_DICT)
        source.kind = TPL_ITEMS;
    source = ead_tpl_iterate(run, source);
    for (size_t i = 0; i < source.size; i++) {
        tpl_value pair = ead_tpl_iterate(run, ead_tpl_at(source, i));
        if (pair.size != 2)
            ead_tpl_raise(run, "a mapping is made of pairs, not of %u items", pair.size);
        ead_tpl_put(run, dict, ead_tpl_at(pair, 0), ead_tpl_at(pair, 1));
    }
}

static tpl_value function_dict(tpl_run *run, const tpl_call *call) {
    tpl_value dict = TPL_EMPTY(TPL_DICT), positional = call->rest.positional;
    if (positional.size > 1)
        ead_tpl_raise(run, "a mapping is made of one value at most, and names");
    if (positional.size)
        update(run, &dict, positional.items[0]);
    update(run, &dict, call->rest.named);
    return dict;
}

void ead_tpl_namespace_set(tpl_run *run, tpl_value space, tpl_value name, tpl_value value) {
    if (name.kind == TPL_STRING && ead_str_starts(ead_tpl_view(name), "_"))
        ead_tpl_raise(run, "a namespace cannot hold '%.*s', which starts with an underscore",
                      EAD_STR_ARG(ead_tpl_view(name)));
    tpl_object *object = ead_tpl_need(run, space, TPL_NAMESPACE).object;
    size_t size = object->content.size;
    ead_tpl_put(run, &object->content, name, value);
    if (value.kind > TPL_FLOAT || object->content.size != size)
        ead_tpl_changed(run, object->position);
}

static tpl_value function_namespace(tpl_run *run, const tpl_call *call) {
    tpl_value dict = function_dict(run, call),
              space = ead_tpl_object(run, TPL_NAMESPACE, TPL_EMPTY(TPL_DICT));
    for (size_t i = 0; i < dict.size; i++)
        ead_tpl_namespace_set(run, space, dict.items[2 * i], dict.items[2 * i + 1]);
    return space;
}

static tpl_value function_raise(tpl_run *run, const tpl_call *call) {
    tpl_value message = ead_tpl_to_string(run, call->arg[0]);
    run->line = 0; /* it is about the conversation, not the template */
    ead_tpl_raise(run, "%.*s", (int)ead_min(message.size, sizeof(ead_error)), message.bytes);
}

static tpl_value function_strftime(tpl_run *run, const tpl_call *call) {
    return ead_tpl_format_time(run, ead_tpl_need(run, call->arg[0], TPL_STRING), run->now);
}

const tpl_builtin ead_tpl_functions[] = {
    {"dict", "*", function_dict, 0},
    {"namespace", "*", function_namespace, 0},
    {"raise_exception", "message", function_raise, 0},
    {"range", "start stop? step?", function_range, 0},
    {"strftime_now", "format", function_strftime, 0},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {.name = "self"},
    {0},
};
