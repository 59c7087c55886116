/* Requests to the hub: its address and token, redirects, retries, and what its refusals mean. */
#ifndef EAD_HUB_HUB_HTTP_H
#define EAD_HUB_HUB_HTTP_H

#include <jansson.h>

#include "hub/hub.h"

typedef struct ead_hub_client ead_hub_client;

/* Where a body goes. A retry asks for the bytes from `have` on. */
typedef struct {
    /* Takes the bytes at `offset`, which is `have`, or 0 when the body starts again. */
    ead_status (*write)(void *user, uint64_t offset, ead_str bytes, ead_error *err);
    /* Called at least once a second, unless NULL. A failure ends the request. */
    ead_status (*tick)(void *user, ead_error *err);
    void *user;
    uint64_t have, size; /* size is 0 if unknown, and such a body is never resumed */
} ead_hub_sink;

/* Reads the environment and sends nothing yet. `repo` and `options` must outlive the client. */
ead_status ead_hub_client_open(const char *repo, const ead_hub_options *options, ead_hub_client **out,
                               ead_error *err);
void ead_hub_client_close(ead_hub_client *client);

/* The hub's description of the main branch; the caller releases it. */
ead_status ead_hub_get_info(ead_hub_client *client, json_t **out, ead_error *err);

/* The entries of every page of a commit's tree, as one array that the caller releases. An `optional`
 * request is one that the caller can do without, so it is brief and is not retried. */
ead_status ead_hub_get_tree(ead_hub_client *client, const char *commit, bool optional, json_t **out,
                            ead_error *err);

ead_status ead_hub_get_file(ead_hub_client *client, const char *commit, const char *path, ead_hub_sink *sink,
                            ead_error *err);

/* Says how to get access to a gated repository. */
ead_status ead_hub_fail_gated(const ead_hub_client *client, ead_error *err);

#endif
