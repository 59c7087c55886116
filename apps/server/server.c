/* The server's life: its socket, its daemon and its end. */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "http.h"
#include "records.h"
#include "trainer.h"

enum {
    USUAL_CONNECTIONS = 256,
    TRAINERS_CONNECTIONS = 1024, /* TRL opens 513, and gives up at a 429 */
    SURPLUS_CONNECTIONS = 256,   /* accepted past the limit, so that they can be told */
    FILES_PER_CONNECTION = 2,    /* and one more for records */
    OTHER_FILES = 64
};

static bool has_bad_item(const char *list) {
    return list && (!list[0] || list[0] == ',' || list[strlen(list) - 1] == ',' || strstr(list, ",,") ||
                    strpbrk(list, " \t\r\n"));
}

static size_t count_items(const char *list) {
    size_t count = list != NULL;
    for (; list && *list; list++)
        count += *list == ',';
    return count;
}

static ead_status check_options(server *s, ead_error *err) {
    const server_options *o = &s->options;
    if (o->port > UINT16_MAX)
        return ead_fail(err, EAD_ERR_ARG, "--port must be at most %d", UINT16_MAX);
    if (has_bad_item(o->api_keys) || has_bad_item(o->cors_origins))
        return ead_fail(err, EAD_ERR_ARG, "%s is empty or holds white space",
                        has_bad_item(o->api_keys) ? "an API key" : "an origin");
    json_t *variables;
    const ead_json_options strict = {.unique_keys = true};
    EAD_TRY(ead_json_parse_argument(ead_str_of(o->variables ? o->variables : "{}"), strict,
                                    "--chat-template-kwargs", &variables, err));
    const bool is_object = json_is_object(variables);
    json_decref(variables);
    if (!is_object)
        return ead_fail(err, EAD_ERR_ARG, "--chat-template-kwargs must be a JSON object");

    EAD_TRY(open_trainer_dir(s, err));
    if (o->records)
        EAD_TRY(check_records_file(o->records, err));

    const rlim_t needed = (FILES_PER_CONNECTION + (o->records != NULL)) * o->max_connections +
                          SURPLUS_CONNECTIONS + OTHER_FILES;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < needed &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){needed, files.rlim_max}) != 0)
        return ead_fail(err, EAD_ERR_ARG,
                        "%zu connections need %zu open files, but the limit is %zu; lower --max-connections",
                        o->max_connections, (size_t)needed, (size_t)files.rlim_max);
    return EAD_OK;
}

/* -1 with errno set on failure. */
static int listen_at(const struct addrinfo *a) {
    const int fd = socket(a->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    if (fd < 0 || (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                   bind(fd, a->ai_addr, a->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0))
        return fd;
    const int code = errno;
    close(fd);
    errno = code;
    return -1;
}

static void describe(server *s, int fd) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[96] = "", port[8] = "";
    if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(s->url, sizeof s->url, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
    s->is_local = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    if (!s->options.api_keys && !s->is_local)
        log_line(s, "warning: anyone who can reach %s can use this server; set --api-key", s->url);
}

/* A name's IPv4 address comes first, since clients that are given "localhost" all try that one. */
static ead_status open_socket(server *s, int *fd, ead_error *err) {
    const char *host = s->options.host ? s->options.host : "127.0.0.1";
    char port[24];
    snprintf(port, sizeof port, "%zu", s->options.port);
    struct addrinfo *found;
    const int code = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0)
        return ead_fail(err, EAD_ERR_ARG, "cannot listen on '%s': %s", host, gai_strerror(code));
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    *fd = listen_at(chosen->ai_family == AF_INET ? chosen : found);
    const int cause = errno;
    freeaddrinfo(found);
    if (*fd < 0)
        return ead_fail(err, EAD_ERR_IO, "cannot listen on %s, port %s: %s%s", host, port, strerror(cause),
                        cause == EADDRINUSE ? "; choose another with --port" : "");
    describe(s, *fd);
    return EAD_OK;
}

ead_status server_start(const server_options *options, server **out, ead_error *err) {
    server *s = *out = calloc(1, sizeof *s);
    if (!s)
        return ead_fail_nomem(err);
    s->options = *options;
    if (!options->max_connections)
        s->options.max_connections = options->trainer_dir ? TRAINERS_CONNECTIONS : USUAL_CONNECTIONS;
    s->started = time(NULL);
    pthread_mutex_init(&s->mutex, NULL);
    pthread_mutex_init(&s->loading, NULL);
    pthread_cond_init(&s->body_released, NULL);
    s->ignored = json_object();
    if (!store_init(&s->store, options->max_stored, count_items(options->api_keys)) || !s->ignored ||
        !make_standing_responses(s))
        return ead_fail_nomem(err);
    int fd = -1;
    ead_status status = check_options(s, err);
    if (status == EAD_OK)
        status = open_socket(s, &fd, err);
    if (status != EAD_OK)
        return status;
    s->daemon = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
                                 0, NULL, NULL, on_request, s, MHD_OPTION_LISTEN_SOCKET, fd,
                                 MHD_OPTION_NOTIFY_CONNECTION, on_connection, s, MHD_OPTION_NOTIFY_COMPLETED,
                                 on_completion, s, MHD_OPTION_CONNECTION_LIMIT,
                                 (unsigned)(s->options.max_connections + SURPLUS_CONNECTIONS),
                                 MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)options->timeout, MHD_OPTION_END);
    return s->daemon ? EAD_OK
                     : ead_fail(err, EAD_ERR_IO, "cannot start the HTTP server: %s", strerror(errno));
}

const char *server_url(const server *s) {
    return s->url;
}

void server_attach(server *s, ead_model *model, ead_engine *engine, const server_sampling *sampling) {
    s->sampling = *sampling;
    s->model = model;
    s->info = ead_model_get_info(model);
    s->engine = engine;
    s->ready = true;
}

size_t server_drain(server *s) {
    s->draining = true;
    if (s->ready)
        end_pause(s);
    return s->exchanges;
}

/* Stopping the daemon shuts each socket, which its thread takes for a client that left. */
void server_free(server *s) {
    if (!s)
        return;
    if (s->daemon)
        MHD_stop_daemon(s->daemon);
    if (s->out_of_memory)
        MHD_destroy_response(s->out_of_memory);
    if (s->done)
        MHD_destroy_response(s->done);
    json_decref(s->ignored);
    store_free(&s->store);
    pthread_cond_destroy(&s->body_released);
    pthread_mutex_destroy(&s->mutex);
    pthread_mutex_destroy(&s->loading);
    free(s);
}
