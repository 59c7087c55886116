/* libmicrohttpd's callbacks. The first argument of each is the server. */
#ifndef EAD_SERVER_HTTP_H
#define EAD_SERVER_HTTP_H

#include <microhttpd.h>

#include "exchange.h"

void on_connection(void *user, struct MHD_Connection *connection, void **context,
                   enum MHD_ConnectionNotificationCode event);

/* Called once with the headers, then with each piece of the body, and then with none. */
enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path,
                           const char *method, const char *version, const char *piece, size_t *piece_size,
                           void **context);

void on_completion(void *user, struct MHD_Connection *connection, void **context,
                   enum MHD_RequestTerminationCode how);

/* Makes the responses that need no memory later. False if there is none now. */
bool make_standing_responses(server *s);

#endif
