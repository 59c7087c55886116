/* eadem serve: listens, loads the model, and waits for a signal. */
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "reply.h"

enum { MOST_KEYS_MIB = 1 };

static sem_t signals;

static void on_signal(int signal) {
    (void)signal;
    sem_post(&signals);
}

/* The first signal lets the requests in hand finish, and the second cancels them. */
static int serve(const options *o, server *s, const session *loaded, const char *name) {
    const server_sampling sampling = {
        .neutral = sampling_rule(o, ead_rule_defaults(), false),
        .chat = sampling_rule(o, loaded->info.recommended, false),
        .drawn = sampling_rule(o, loaded->info.recommended, true),
    };
    sem_init(&signals, 0, 0);
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* Only now, so that no request meets a fatal signal. */
    server_attach(s, loaded->model, loaded->engine, &sampling);
    tell("serving %s at %s/v1, with a page at %s/", name, server_url(s), server_url(s));
    while (sem_wait(&signals) != 0)
        ;
    if (server_drain(s))
        tell("finishing the requests in hand; a second signal cancels them");
    for (; server_drain(s); usleep(10000))
        if (sem_trywait(&signals) == 0)
            return EXIT_INTERRUPTED;
    return EXIT_SUCCESS;
}

/* One key to a line. Blank lines and those that begin with # are skipped. */
static int add_keys_of_file(const char *path, ead_buffer *keys) {
    text lines;
    const int status = read_text(path, MOST_KEYS_MIB, &lines);
    if (status != EXIT_SUCCESS)
        return status;
    const size_t before = keys->size;
    const bool is_text = strlen(lines.data) == lines.size;
    bool has_comma = false;
    char *rest;
    for (char *line = strtok_r(lines.data, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        line += strspn(line, " \t");
        size_t size = strlen(line);
        while (size && strchr(" \t", line[size - 1]))
            size--;
        if (size == 0 || line[0] == '#')
            continue;
        has_comma |= memchr(line, ',', size) != NULL;
        ead_buffer_printf(keys, "%s%.*s", keys->size ? "," : "", (int)size, line);
    }
    free(lines.data);
    if (has_comma)
        return refuse("%s has a line with a comma, which no API key may hold; give one key on each line",
                      path);
    return keys->failed || (is_text && keys->size > before) ? EXIT_SUCCESS
                                                            : refuse("%s holds no API key", path);
}

/* Whoever replaces llama-server or vLLM must not lose its key unawares. */
static int gather_keys(const options *o, ead_buffer *keys) {
    static const char *const variables[] = {"EADEM_API_KEY", "LLAMA_API_KEY", "VLLM_API_KEY"};
    const char *given = o->serve.api_keys, *file = o->api_key_file;
    for (size_t i = 0; i < EAD_COUNT(variables) && !given && !file; i++) {
        given = getenv(variables[i]);
        if (given && strchr(given, ',') &&
            strcmp(variables[i], "VLLM_API_KEY") == 0) /* there it is one key */
            return refuse("the key in VLLM_API_KEY has a comma, which parts keys here; choose another key");
    }
    if (!given && !file)
        file = getenv("LLAMA_ARG_API_KEY_FILE");
    if (given)
        ead_buffer_add_text(keys, given);
    const int status = file ? add_keys_of_file(file, keys) : EXIT_SUCCESS;
    return keys->failed ? out_of_memory() : status;
}

static int listen_and_serve(const options *o, const char *name, const char *keys) {
    server_options wanted = o->serve;
    wanted.name = name;
    wanted.source = o->model;
    wanted.api_keys = keys;
    wanted.adapter = o->request.adapter;
    wanted.sampling_mask = o->sampling_mask;
    wanted.variables = o->variables;
    wanted.reasoning_effort = o->reasoning_effort;
    wanted.time = o->time;
    wanted.today = o->today;
    wanted.log = show_log;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on the records' size is an error like any other */
    for (size_t i = 0; i < o->n_adapters; i++)
        if (o->adapters[i].is_named && strcasecmp(o->adapters[i].name, name) == 0)
            return refuse("an adapter has the model's own name, '%s'; give it another", name);

    server *s;
    session loaded = {0};
    ead_error err;
    int status = report(server_start(&wanted, &s, &err), &err);
    if (status == EXIT_SUCCESS) {
        puts(server_url(s));
        status = flush_output() ? open_session(o, WITH_ENGINE, &loaded) : EXIT_FAILURE;
    }
    if (status == EXIT_SUCCESS)
        status = serve(o, s, &loaded, name);
    server_free(s);
    close_session(&loaded);
    return status;
}

int serve_command(const options *o) {
    if (o->unneeded.size)
        tell_list("not needed here:", &o->unneeded);
    ead_buffer keys = {0};
    int status = gather_keys(o, &keys);
    char *name = o->serve.name ? strdup(o->serve.name) : public_name(o->model);
    if (status == EXIT_SUCCESS)
        status = name ? listen_and_serve(o, name, keys.data) : out_of_memory();
    free(name);
    ead_buffer_free(&keys);
    return status;
}
