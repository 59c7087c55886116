/* An engine: a scheduler on a thread of its own, and the queue by which other threads reach it. */
#ifndef EAD_ENGINE_ENGINE_H
#define EAD_ENGINE_ENGINE_H

#include "engine/scheduler.h"

struct ead_engine {
    const ead_model *model;
    ead_engine_info info; /* the part that never changes */
    ead_backend backend;
    ead_executor *executor;
    ead_scheduler scheduler;
    ead_grammars grammars;
    uint32_t denied;

    pthread_t thread;
    bool started;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    ead_reply *inbox, *last_in; /* submitted, and not yet the scheduler's */
    bool stopping;
};

#endif
