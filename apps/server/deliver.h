/* Waits on a job, and turns it into one response or into server-sent events. */
#ifndef EAD_SERVER_DELIVER_H
#define EAD_SERVER_DELIVER_H

#include <sys/types.h>

#include "job.h"

/* Sets the exchange's answer. False if it refuses, or if the client left. */
bool deliver_whole(job *j);

/* A zeroed one, with the job set, is at its start. Its owner frees `events`. */
typedef struct {
    job *job;
    ead_buffer events; /* the latest that were made */
    ead_str unsent;
    double ping_at; /* when one is due; 0 before the first events */
    bool ended;
} event_stream;

/* Blocks until it has some bytes, and returns how many: 0 at the end, and -1 to drop the connection. Events
 * are made only when they can be sent, so a client that reads slowly gets fewer and larger ones. */
ssize_t deliver_events(event_stream *s, char *out, size_t room);

#endif
