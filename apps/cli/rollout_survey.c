/* What the first reading of a rollout's prompts finds out, and the line that announces the run. */
#include <ctype.h>
#include <inttypes.h>

#include "base/record_fields.h"
#include "base/utf8.h"
#include "rollout.h"

enum { MOST_NAMES = 100, LONGEST_NAME = 40 };

/* The letters that must be added, dropped or replaced to turn `name` into `word`, in either case. */
static size_t edit_distance(ead_str name, const char *word) {
    assert(name.size <= LONGEST_NAME);
    size_t row[LONGEST_NAME + 1];
    for (size_t i = 0; i <= name.size; i++)
        row[i] = i;
    for (; *word; word++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= name.size; i++) {
            const size_t replaced = diagonal + (tolower((unsigned char)name.data[i - 1]) != *word);
            diagonal = row[i];
            row[i] = ead_min(replaced, ead_min(row[i], row[i - 1]) + 1);
        }
    }
    return row[name.size];
}

/* That is a few edits away from it, or its beginning, as "temp" is. */
static bool resembles(ead_str name, const char *word) {
    const bool begins = name.size >= 4 && strncasecmp(word, name.data, name.size) == 0;
    return begins || edit_distance(name, word) <= 2 + strlen(word) / 5;
}

static bool resembles_a_setting(ead_str name) {
    static const char *const others[] = {"settings", EAD_PROMPT_OPTIONS};
    for (size_t i = 0; ead_setting_name(i); i++)
        if (resembles(name, ead_setting_name(i)))
            return true;
    for (size_t i = 0; i < EAD_COUNT(others); i++)
        if (resembles(name, others[i]))
            return true;
    return false;
}

/* Lines may have any number of names, so the list has an end, but not for one that could be a misspelt
 * setting. */
static bool note_name(survey *v, ead_str name) {
    const bool is_long = name.size > LONGEST_NAME;
    if (is_long)
        name.size = ead_utf8_valid_prefix(name.data, LONGEST_NAME);
    if (json_object_getn(v->names, name.data, name.size))
        return true;
    if (json_object_size(v->names) >= MOST_NAMES && (is_long || !resembles_a_setting(name))) {
        v->more_names = true;
        return true;
    }
    if (!v->names)
        v->names = json_object();
    return json_object_setn_new_nocheck(v->names, name.data, name.size, json_boolean(is_long)) == 0;
}

ead_status survey_prompt(rollout *run, const rollout_prompt *p, survey *v, ead_error *err) {
    const ead_settings *s = &p->info.request.settings;
    const size_t room = room_after(run, p);
    run->total += p->info.request.n;
    run->context_binds |= s->max_tokens > room;
    v->needs_seed |= !p->info.has_seed;
    v->has_chat |= p->info.is_chat;
    v->needs_template |=
        p->info.is_chat || s->constraint.tools || s->constraint.reasoning != EAD_REASONING_OFF;
    v->longest = ead_max(v->longest, p->info.request.n_prompt + ead_min(s->max_tokens, room - 1));
    v->names_adapter |=
        p->info.request.adapter &&
        (!run->o->request.adapter || strcmp(p->info.request.adapter, run->o->request.adapter) != 0);
    v->prompts++;
    for (size_t i = 0; p->info.request.predictions && i < p->info.request.n; i++)
        v->drafted += p->info.request.predictions[i].count > 0;
    for (const ead_text *name = p->info.unread; name < p->info.unread + p->info.n_unread; name++)
        if (!note_name(v, (ead_str){name->data, name->size}))
            return ead_fail_nomem(err);
    return EAD_OK;
}

static void add_names(ead_buffer *line, const survey *v) {
    const char *separator = "; carried through unread: ";
    ead_str name;
    json_t *is_cut;
    json_object_keylen_foreach (v->names, name.data, name.size, is_cut) {
        ead_buffer_printf(line, "%s'", separator);
        for (size_t i = 0; i < name.size; i++)
            ead_buffer_add(line, (unsigned char)name.data[i] < ' ' ? " " : name.data + i, 1);
        ead_buffer_add_text(line, json_is_true(is_cut) ? "...'" : "'");
        separator = ", ";
    }
    if (v->more_names)
        ead_buffer_add_text(line, ", and others that resemble no setting");
}

int announce(const rollout *run, const survey *v) {
    const size_t samples = run->o->request.n, prompts = v->prompts;
    ead_buffer line = {0};
    ead_buffer_printf(&line, "%zu prompt%s, ", prompts, prompts == 1 ? "" : "s");
    if (prompts * samples == run->total)
        ead_buffer_printf(&line, "%zu sample%s each", samples, samples == 1 ? "" : "s");
    else
        ead_buffer_printf(&line, "%zu samples in all", run->total);
    if (v->needs_seed)
        ead_buffer_printf(&line, ", seed %" PRIu64, run->plan.seed);
    if (run->done)
        ead_buffer_printf(&line, "; %s has %zu of the %zu records", run->out.name, run->done, run->total);
    if (run->drafts)
        ead_buffer_printf(&line, "; %s has drafts for %zu", run->o->draft_from, v->drafted);
    add_names(&line, v);
    const bool failed = line.failed;
    if (!failed)
        show_log(NULL, line.data);
    ead_buffer_free(&line);
    return failed ? out_of_memory() : EXIT_SUCCESS;
}
