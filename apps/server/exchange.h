/* What the server's files share. An exchange is one request and its response. It lives on its connection's
 * thread, which may block for as long as the reply takes. */
#ifndef EAD_SERVER_EXCHANGE_H
#define EAD_SERVER_EXCHANGE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/file.h"
#include "base/system.h"
#include "eadem/weights.h"
#include "metrics.h"
#include "output.h"
#include "server.h"
#include "store.h"

enum { DISCONNECTED = 499 }; /* nginx's status for a client that left; it is counted, and never sent */

/* What becomes of a new request for the engine. */
typedef enum { NOT_PAUSED, HOLDING, REFUSING } pause_state;

struct server {
    server_options options;
    struct MHD_Daemon *daemon;
    char url[128];
    bool is_local;                             /* it listens where only this machine reaches it */
    struct MHD_Response *out_of_memory, *done; /* made at the start, so that they can always be sent */
    int64_t started;

    atomic_bool ready, draining; /* once ready, the next four are set */
    ead_model *model;
    ead_model_info info; /* as it was loaded, so the fingerprint may be out of date */
    ead_engine *engine;
    server_sampling sampling;

    char trainer_dir[EAD_PATH_MAX]; /* resolved */
    pthread_mutex_t loading;        /* weights are loaded one at a time, which bounds their memory */
    _Atomic pause_state pause;
    atomic_size_t cache_resets;

    atomic_size_t connections, exchanges, choices;
    pthread_mutex_t mutex; /* for the next three */
    json_t *ignored;       /* the unknown fields that the log has named */
    size_t held_bodies;    /* bytes of those that are being read */
    const void *overdrawn; /* the exchange that holds more than there was room for, or NULL */
    pthread_cond_t body_released;
    store store;
    metrics metrics;
};

typedef struct {
    server *server;
    const struct route *route;
    const char *operand; /* the path after a route that ends in a slash, or all of it for the page */
    int socket;
    bool asks_for_stream;  /* in its URL */
    const char *mode;      /* likewise; or NULL */
    bool speaks_anthropic; /* by its headers */
    double began;
    const char *key;                        /* the API key that let it in, or NULL if the server has none */
    char adapter[EAD_MAX_ADAPTER_NAME + 1]; /* the one that its `model` names, or empty */
    size_t body_size, held; /* with what it brings from the store; and its part of the server's held_bodies */

    /* A handler sets one of these, or refuses. */
    char *answer, *page; /* JSON, and plain text */
    const struct page_file *file;
    struct job *job;
    bool has_acted; /* the handler has changed the server, so the answer is a success even without memory */

    unsigned status;
    const char *code; /* OpenAI's, or NULL */
    char param[64], message[768];
    char ignored[1024],
        unenforced[1024]; /* for headers: the unknown fields, and the parts of schemas left free */
} exchange;

/* `body` is an object, or NULL unless the method is POST. False once it has refused. */
typedef bool handler(exchange *x, json_t *body);

typedef struct protocol protocol;

enum {
    RUNS = 1,         /* it gives the engine work, so a pause applies */
    FOR_TRAINERS = 2, /* it needs --trainer-dir */
    STEERS = 4,     /* it needs no body, and passes the limit on connections, which held requests may fill */
    OF_THE_PAGE = 8 /* it needs neither a key nor the model, since the page asks and waits for those */
};

typedef struct route {
    const char *method, *path;
    handler *handle;
    json_t *(*error)(const exchange *x); /* the body of a refusal; NULL for OpenAI's */
    unsigned traits;
} route;

/* routes.c. Also without /v1 in front. NULL if there is none, and one of another method if the path has only
 * such. */
const route *find_route(const char *method, const char *path, const char **operand);

/* body.c. NULL once it has refused. */
json_t *parse_body(exchange *x, ead_str text);

/* A parsed body takes many times its size. The first counts so many more bytes as this one's, and waits until
 * the server has room for all of it. */
void hold_body(exchange *x, size_t more);
void release_body(exchange *x);

/* names.c */
bool is_our_model(const server *s, const char *name);
bool has_adapter(const server *s, const char *name);
bool refuse_model(exchange *x, const char *name);

/* Notes the adapter that a body's `model` names, and refuses one that clearly means another model. */
bool check_model(exchange *x, const json_t *body);

/* What the reply calls its model. */
ead_str model_name(const exchange *x);

typedef struct {
    char text[64];
} system_fingerprint;

system_fingerprint system_fingerprint_of(const char *weights);

/* exchange.c. These record why a request is refused, and return false. `param` may be NULL. */
bool fail(exchange *x, unsigned status, const char *code, const char *fmt, ...)
    __attribute__((format(printf, 4, 5)));
bool invalid(exchange *x, const char *param, const char *fmt, ...) __attribute__((format(printf, 3, 4)));
bool unsupported(exchange *x, const char *param, const char *fmt, ...) __attribute__((format(printf, 3, 4)));
bool no_memory(exchange *x);

/* True for EAD_OK. `param` is blamed unless the error names a field. */
bool succeeded(exchange *x, ead_status status, const ead_error *err, const char *param);

/* What a client is told when even a refusal cannot be allocated. */
#define OUT_OF_MEMORY_JSON                                                                              \
    "{\"error\":{\"message\":\"the server is out of memory\",\"type\":\"server_error\",\"param\":null," \
    "\"code\":\"out_of_memory\"}}"

/* And when the answer to a request that has taken effect cannot. */
#define DONE_JSON "{\"success\":true}"

/* Takes over the text as the answer, and refuses if writing it failed. */
bool set_answer(exchange *x, ead_buffer *text);
bool set_json_answer(exchange *x, json_t *value);

/* The refusal in OpenAI's shape. */
json_t *error_json(const exchange *x);

/* Names an unknown field in the response, and the first time in the log. `parent` may be NULL. */
void ignore_field(exchange *x, const char *parent, const char *name);

/* The same for a field that is known, but only a hint. */
void ignore_hint(exchange *x, const char *parent, const char *name);

/* The same for a tool of this type, which only its maker's servers can run. */
void ignore_tool(exchange *x, const char *type);

void name_unenforced(exchange *x, const char *paths);

void log_line(const server *s, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

#endif
