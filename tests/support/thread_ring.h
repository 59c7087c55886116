/* The ranks of a split as threads of one process. Every send waits for its receiver, which is the least that
 * a transport may offer, so a protocol that could jam does so here. */
#ifndef EAD_TESTS_THREAD_RING_H
#define EAD_TESTS_THREAD_RING_H

#include <pthread.h>

#include "base/base.h"
#include "eadem/split.h"
#include "support/require.h"

enum { MOST_RING_RANKS = 4 };

typedef struct thread_ring thread_ring;

typedef struct {
    thread_ring *ring;
    size_t index;
    pthread_t thread;
    bool offered; /* a message waits for this rank */
    const void *bytes;
    size_t size;
} ring_rank;

/* Set the first group, and zero the rest. */
struct thread_ring {
    const char *name;
    ead_quant quant;
    ead_kv kv;
    size_t expert_bytes;
    size_t n_ranks;
    /* Optional. Sees each message as it arrives, one at a time, and may change it. False cuts the links. */
    bool (*tamper)(thread_ring *ring, size_t rank, void *bytes, size_t *size, size_t capacity);

    ring_rank ranks[MOST_RING_RANKS];
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool cut, failed;
    ead_status status; /* the first failure of a rank from 1 up, if the links were whole until then */
    ead_error error;
};

static inline ead_status ring_unlock(thread_ring *ring, bool done, ead_error *err) {
    pthread_cond_broadcast(&ring->changed);
    pthread_mutex_unlock(&ring->mutex);
    return done ? EAD_OK : ead_fail(err, EAD_ERR_IO, "the link is cut");
}

static inline ead_status ring_send(void *user, const void *bytes, size_t size, ead_error *err) {
    thread_ring *ring = ((ring_rank *)user)->ring;
    ring_rank *next = &ring->ranks[(((ring_rank *)user)->index + 1) % ring->n_ranks];
    pthread_mutex_lock(&ring->mutex);
    next->bytes = bytes;
    next->size = size;
    next->offered = true;
    pthread_cond_broadcast(&ring->changed);
    while (next->offered && !ring->cut)
        pthread_cond_wait(&ring->changed, &ring->mutex);
    return ring_unlock(ring, !next->offered, err);
}

static inline ead_status ring_receive(void *user, void *bytes, size_t capacity, size_t *size,
                                      ead_error *err) {
    ring_rank *self = user;
    thread_ring *ring = self->ring;
    pthread_mutex_lock(&ring->mutex);
    while (!self->offered && !ring->cut)
        pthread_cond_wait(&ring->changed, &ring->mutex);
    ring->cut |= self->size > capacity;
    if (!ring->cut) {
        if ((*size = self->size))
            memcpy(bytes, self->bytes, *size);
        self->offered = false;
        ring->cut = *size && ring->tamper && !ring->tamper(ring, self->index, bytes, size, capacity);
    }
    return ring_unlock(ring, !ring->cut, err);
}

static inline void ring_failed(void *user, const ead_error *cause) {
    thread_ring *ring = ((ring_rank *)user)->ring;
    REQUIRE(!ring->failed && cause->message[0]);
    ring->failed = true;
}

static inline ead_status ring_load(ring_rank *self, ead_model **model, ead_error *err) {
    const ead_split split = {self->index,  self->ring->n_ranks, NULL,        ring_send,
                             ring_receive, ring_failed,         .user = self};
    const ead_model_options options = {.quant = self->ring->quant,
                                       .kv = self->ring->kv,
                                       .threads = 1,
                                       .split = &split,
                                       .expert_bytes = self->ring->expert_bytes};
    return ead_model_load(self->ring->name, &options, model, err);
}

static inline void ring_cut(thread_ring *ring, ead_status status, const ead_error *err) {
    pthread_mutex_lock(&ring->mutex);
    if (!ring->cut && (ring->status = status) != EAD_OK)
        ring->error = *err;
    ring->cut = true;
    ring_unlock(ring, true, NULL);
}

static inline void ring_end_next(ring_rank *self) {
    if (self->index + 1 < self->ring->n_ranks)
        ring_send(self, NULL, 0, NULL);
}

static inline void *ring_serve(void *argument) {
    ring_rank *self = argument;
    ead_model *model;
    ead_error err;
    ead_status status = ring_load(self, &model, &err);
    if (status == EAD_OK)
        status = ead_split_serve(model, &(ead_engine_options){.threads = self->index % 2 + 1}, &err);
    ead_model_free(model);
    if (status == EAD_OK)
        ring_end_next(self);
    else
        ring_cut(self->ring, status, &err);
    return NULL;
}

/* Returns rank 0's model. Stop the ring after a failure too. */
static inline ead_status ring_start(thread_ring *ring, ead_model **model, ead_error *err) {
    REQUIRE(ring->n_ranks >= 1 && ring->n_ranks <= MOST_RING_RANKS);
    pthread_mutex_init(&ring->mutex, NULL);
    pthread_cond_init(&ring->changed, NULL);
    for (size_t i = 0; i < ring->n_ranks; i++)
        ring->ranks[i] = (ring_rank){ring, .index = i};
    for (size_t i = 1; i < ring->n_ranks; i++)
        REQUIRE(pthread_create(&ring->ranks[i].thread, NULL, ring_serve, &ring->ranks[i]) == 0);
    return ring_load(&ring->ranks[0], model, err);
}

/* If rank 0 has failed, cut the ring first. */
static inline ead_status ring_stop(thread_ring *ring, ead_error *err) {
    ring_end_next(&ring->ranks[0]);
    for (size_t i = 1; i < ring->n_ranks; i++)
        pthread_join(ring->ranks[i].thread, NULL);
    pthread_cond_destroy(&ring->changed);
    pthread_mutex_destroy(&ring->mutex);
    if (err)
        *err = ring->error;
    return ring->status;
}

#endif
