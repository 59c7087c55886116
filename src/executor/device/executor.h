/* What the files of the device executor share. */
#ifndef EAD_EXECUTOR_DEVICE_EXECUTOR_H
#define EAD_EXECUTOR_DEVICE_EXECUTOR_H

#include "executor/device/head.h"
#include "executor/executor.h"
#include "model/model.h"

/* Where an operation's weights are on the device. Those that it lacks are absent. */
typedef struct {
    ead_device_ptr norm, norm_bias;
    ead_device_ptr matrices[EAD_MOST_PARTS]; /* the parts; or the tokens and the positions */
    ead_device_ptr
        vectors[EAD_MOST_PARTS]; /* their biases; or the query norm, the key norm and the frequencies */
} ead_device_op;

/* One operation's part of every slot of its kind. Each is an array of its own, so that none need be large. */
typedef struct {
    ead_device_ptr slots;
    ead_state_kind kind;
    size_t offset, bytes; /* within a slot */
} ead_cache_part;

typedef struct {
    ead_executor base;
    const ead_model *model;
    ead_device *device;
    ead_device_head head; /* zeroed without one */
    size_t max_runs;

    const ead_weight_set *set; /* the weights in use */
    uint64_t serial;           /* theirs */
    ead_device_op *ops;        /* for each of their operations */
    ead_status status;         /* of their upload, which fails every step until other weights come */
    ead_error error;
    ead_device_memory weights, cache, scratch;

    ead_cache_part *parts; /* of the cache: one for each operation that has state */
    size_t n_parts;
    ead_heads heads; /* the number and the width of those of every layer */
    ead_device_ptr activations[EAD_MOST_ACTIVATIONS];
    size_t strides[EAD_MOST_ACTIVATIONS];
    size_t widest;                 /* of those strides */
    ead_device_ptr wanted_stream;  /* once only the wanted rows go on */
    ead_device_ptr floats, blocks; /* a product's input, prepared */
    ead_device_ptr handed;         /* the blocks that one operation quantises for the next */
    ead_device_ptr partials;
    size_t partial_floats;

    /* The scratch's staging has the step's table, and then what comes back or goes on to another rank. */
    ead_device_ptr table, results;
    size_t table_bytes;
} ead_device_executor;

extern const ead_device_need ead_weights_need;

/* Refuses, by name, a program that the device cannot run. */
ead_status ead_device_check_program(const ead_program *program, ead_error *err);

/* The bytes that a step's table can take. */
size_t ead_device_table_bytes(const ead_device_executor *x);

/* What one ead_query_tile leaves for `fold`, if it sees so many tiles of the cache. */
size_t ead_device_partial_floats(const ead_heads *heads, size_t tiles);

ead_status ead_device_step(ead_device_executor *x, const ead_plan *plan, ead_error *err);

#endif
