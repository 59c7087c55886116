/* eadem rollout. It reads the prompts twice: to check them and what an earlier run left, and to run them. */
#include "rollout.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>

#include "guards.h"

enum { MOST_NAMES = 12, LONGEST_NAME = 40 };
enum { KEPT_SEQUENCES = 4 };
enum { PAGE_SLACK = 64 }; /* the positions that a sequence's last page may leave unused */

/* What the first reading finds out. */
typedef struct {
    bool needs_seed;
    size_t longest;                           /* of the sequences, prompt and reply */
    char names[MOST_NAMES][LONGEST_NAME + 1]; /* of foreign fields, among which a misspelt setting shows */
    size_t n_names;
    bool more_names;
} survey;

static void note_name(survey *v, const char *name) {
    for (size_t i = 0; i < v->n_names; i++)
        if (strcmp(v->names[i], name) == 0)
            return;
    if (v->n_names < MOST_NAMES && strlen(name) <= LONGEST_NAME)
        memcpy(v->names[v->n_names++], name, strlen(name) + 1);
    else
        v->more_names = true;
}

static ead_status check_prompt(rollout *run, earlier *e, const prompt *p, survey *v, ead_error *err) {
    const ead_status status = ead_request_check(run->s.engine, &p->request, err);
    if (status != EAD_OK)
        return at_line(run, p->line, status, err);
    run->total += p->request.n;
    v->needs_seed |= !p->own_seed;
    const size_t most = p->request.settings.max_tokens;
    const size_t length = most < run->context - p->ids.count ? p->ids.count + most : run->context;
    v->longest = length > v->longest ? length : v->longest;
    for (const field *f = p->fields.items; f < p->fields.items + p->fields.count; f++)
        if (is_foreign(f->name))
            note_name(v, f->name);
    return match_earlier(run, e, p, err);
}

static int check_all(rollout *run, earlier *e, survey *v) {
    ead_error err;
    ead_status status = EAD_OK;
    for (bool more = true; more && status == EAD_OK;) {
        const int signal = take_interrupt();
        if (signal) {
            tell("stopped before anything was written");
            return EXIT_BY_SIGNAL + signal;
        }
        prompt p;
        status = next_prompt(run, 0, &p, &err);
        more = p.line != 0;
        if (status == EAD_OK && more)
            status = check_prompt(run, e, &p, v, &err);
        free_prompt(&p);
        show_status("checked %zu prompts", run->input.count);
    }
    if (status == EAD_OK && run->input.count == 0)
        return refuse("%s holds no prompts", run->input.name);
    if (status == EAD_OK && v->needs_seed && run->o->shard.count > 1 &&
        run->o->request.settings.rule.seed == EAD_FRESH_SEED)
        return refuse("--shard needs --seed, so that the shards make one run");
    return report(status == EAD_OK ? end_earlier(run, e, &err) : status, &err);
}

static void announce(const rollout *run, const survey *v) {
    const size_t samples = run->o->request.n, prompts = run->total / samples;
    builder line = {0};
    append_format(&line, "%zu prompt%s, %zu sample%s each", prompts, prompts == 1 ? "" : "s", samples,
                  samples == 1 ? "" : "s");
    if (v->needs_seed)
        append_format(&line, ", seed %" PRIu64, run->seed);
    if (run->done)
        append_format(&line, "; %s has %zu of the %zu records", run->out.name, run->done, run->total);
    for (size_t i = 0; i < v->n_names; i++)
        append_format(&line, "%s'%s'", i ? ", " : "; carried through unread: ", v->names[i]);
    append_text(&line, v->n_names && v->more_names ? " and more" : "");
    if (!line.failed)
        tell("%s", line.data);
    free(line.data);
}

/* The default context follows the free memory, so a resumed run asks for the one that it began with. */
static int start(rollout *run) {
    if (run->seed == EAD_FRESH_SEED) {
        if (getentropy(&run->seed, sizeof run->seed) != 0)
            return give_up("cannot draw a seed: %s; give one with --seed", strerror(errno));
        run->seed >>= 11; /* below 2^53, which any reader of JSON holds exactly */
    }
    run->time = run->time ? run->time : time(NULL);
    options o = *run->o;
    int status = open_session(&o, WITH_WEIGHTS, &run->s);
    if (status != EXIT_SUCCESS)
        return status;
    if (run->context <= run->s.info.context)
        o.engine.context = run->context;
    status = start_engine(&o, &run->s);
    if (status == EXIT_SUCCESS)
        run->context = ead_engine_get_info(run->s.engine).context;
    return status;
}

/* Finished sequences stay cached until their pages are needed, so a long run would fill any cache. Keeping
 * only the last few stops the memory from growing with the input. */
static int fit_cache(rollout *run, size_t longest) {
    options o = *run->o;
    if (o.engine.cache_bytes)
        return EXIT_SUCCESS;
    o.engine.reuse_bytes = KEPT_SEQUENCES * (longest + PAGE_SLACK) * run->s.info.cache_bytes_per_token;
    o.engine.context = longest;
    return start_engine(&o, &run->s);
}

static int prepare(rollout *run) {
    ead_error err;
    earlier e;
    survey v = {0};
    int status = report(open_earlier(run, &e, &err), &err);
    if (status == EXIT_SUCCESS)
        status = start(run);
    if (status == EXIT_SUCCESS) {
        catch_stops();
        status = check_all(run, &e, &v);
    }
    close_earlier(&e);
    if (status == EXIT_SUCCESS && run->done < run->total)
        status = fit_cache(run, v.longest);
    if (status == EXIT_SUCCESS)
        status = rewind_objects(&run->input);
    if (status == EXIT_SUCCESS)
        status = begin_output(&run->out, e.kept);
    if (status == EXIT_SUCCESS)
        announce(run, &v);
    return status;
}

static int last_change(const object_reader *input, struct timespec *out) {
    struct stat file;
    if (fstat(fileno(input->stream), &file) != 0)
        return cannot_read(input->name, errno);
    *out = file.st_mtim;
    return EXIT_SUCCESS;
}

static int roll_out(rollout *run) {
    struct timespec before = {0}, after = {0};
    int status = last_change(&run->input, &before);
    if (status == EXIT_SUCCESS)
        status = prepare(run);
    if (status == EXIT_SUCCESS && run->done < run->total)
        status = generate(run);
    if (status == EXIT_SUCCESS)
        status = last_change(&run->input, &after);
    if (status == EXIT_SUCCESS && (after.tv_sec != before.tv_sec || after.tv_nsec != before.tv_nsec))
        return give_up("%s changed during the run; run again to check the output against it",
                       run->input.name);
    return status;
}

int rollout_command(const options *o) {
    guard_command();
    rollout run = {
        .o = o, .seed = o->request.settings.rule.seed, .time = o->time, .context = o->engine.context};
    int status = open_objects(o->input, &run.input);
    if (status == EXIT_SUCCESS)
        status = open_output(o->output, &run.input, &run.out);
    if (status == EXIT_SUCCESS)
        status = make_rewindable(&run.input);
    if (status == EXIT_SUCCESS)
        status = roll_out(&run);
    const int closed = close_output(&run.out);
    close_session(&run.s);
    close_objects(&run.input);
    return status == EXIT_SUCCESS ? closed : status;
}
