/* Finding a builtin by name, and matching arguments to its parameters. */
#include "text/template/builtins.h"

const tpl_builtin *ead_tpl_lookup(const tpl_builtin *table, ead_str name) {
    for (; table->name && name.size; table++)
        if (table->name[0] == name.data[0] && ead_str_is(name, table->name))
            return table;
    return NULL;
}

const tpl_builtin *ead_tpl_filter(ead_str name) {
    const tpl_builtin *filter = ead_tpl_lookup(ead_tpl_value_filters, name);
    return filter ? filter : ead_tpl_lookup(ead_tpl_sequence_filters, name);
}

static const tpl_builtin *need(tpl_run *run, const tpl_builtin *found, const char *what, ead_str name) {
    ead_tpl_charge(run, 10);
    if (!found)
        ead_tpl_lack(run, "the %s '%.*s'", what, EAD_STR_ARG(name));
    return found;
}

const tpl_builtin *ead_tpl_need_filter(tpl_run *run, ead_str name) {
    return need(run, ead_tpl_filter(name), "filter", name);
}

const tpl_builtin *ead_tpl_need_test(tpl_run *run, ead_str name) {
    return need(run, ead_tpl_lookup(ead_tpl_tests, name), "test", name);
}

static void bind(tpl_run *run, const tpl_builtin *builtin, tpl_call *call) {
    tpl_value positional = call->rest.positional, named = call->rest.named;
    size_t count = 0, named_used = 0;
    for (const char *at = builtin->parameters; *at; at += strspn(at, "? "), count++) {
        assert(count < TPL_MAX_PARAMETERS);
        ead_str name = {at, strcspn(at, "? ")};
        at += name.size;
        const tpl_value *given = count < positional.size ? &positional.items[count]
                                                         : ead_tpl_find(run, named, ead_tpl_string(name));
        if (!given && *at != '?')
            ead_tpl_raise(run, "'%s' needs the argument '%.*s'", builtin->name, EAD_STR_ARG(name));
        if (given)
            call->arg[count] = *given;
        named_used += given && count >= positional.size;
    }
    if (positional.size > count || named.size > named_used)
        ead_tpl_raise(run, "'%s' got an argument that it does not take", builtin->name);
}

tpl_value ead_tpl_call_builtin(tpl_run *run, const tpl_builtin *builtin, tpl_value self,
                               const tpl_arguments *arguments) {
    if (!builtin->function)
        ead_tpl_lack(run, "calling '%s'", builtin->name);
    ead_tpl_enter(run);
    ead_tpl_charge(run, 3);
    tpl_call call = {.self = self, .rest = *arguments, .variant = builtin->variant};
    if (builtin->parameters[0] != '*')
        bind(run, builtin, &call);
    tpl_value result = builtin->function(run, &call);
    ead_tpl_leave(run);
    return result;
}
