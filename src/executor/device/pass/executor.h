/* What the files of the device executor share. */
#ifndef EAD_EXECUTOR_DEVICE_PASS_EXECUTOR_H
#define EAD_EXECUTOR_DEVICE_PASS_EXECUTOR_H

#include "executor/device/head.h"
#include "executor/executor.h"
#include "model/model.h"

/* Where an operation's weights are on the device. Those that it lacks are absent. */
typedef struct {
    ead_device_ptr norm, norm_bias;
    ead_device_ptr matrices; /* see ead_device_matrix */
    bool can_tile;           /* their types suit `project_tiles` */
    bool takes_blocks;       /* some that read its input are quantised */
    union {
        ead_device_matrix parts[EAD_MOST_PARTS];
        struct {
            ead_device_ptr tokens, positions, types;
        } embed;
        struct {
            ead_device_ptr query_norm, key_norm, value_norm, sinks, frequencies;
        } attend; /* and whatever else rotates */
        struct {
            ead_device_ptr biases, scales, table;
            bool are_on_host;     /* the routed ones */
            bool hands_on_blocks; /* some of their last matrices are quantised */
        } experts;
        struct {
            ead_device_ptr rates, step_biases, norm;
        } delta;
        struct {
            ead_device_ptr scales, biases;
        } balance;
        ead_device_ptr vector; /* of a convolution, a compression or a multiplication */
    };
} ead_device_op;

/* What runs one program: the model's, or its MTP layer's. */
typedef struct {
    const ead_program *program; /* or NULL */
    ead_device_op *ops;
    size_t state_offsets[EAD_STATE_KINDS]; /* of its part of each slot */
    size_t strides[EAD_MOST_ACTIVATIONS];
    ead_device_ptr activations[EAD_MOST_ACTIVATIONS];
    ead_device_ptr narrowed[EAD_MOST_ACTIVATIONS]; /* for those that lose their unwanted rows */
} ead_device_pass;

enum { EAD_MODEL_PASS, EAD_MTP_PASS, EAD_PASSES };

/* One operation's part of every slot of its kind. Each is an array of its own, so that none need be large. */
typedef struct {
    ead_device_ptr slots, pending;
    ead_state_kind kind;
    size_t offset, bytes; /* within a slot */
    size_t pending_bytes; /* of one sequence */
    size_t layer;
    bool has_routes;
} ead_cache_part;

/* A matrix that the device holds. */
typedef struct {
    uint8_t *panels;
    size_t size;
    ead_device_ptr place;
    bool is_taken; /* the host has let go of it */
} ead_held_matrix;

typedef struct {
    ead_weight_set *set; /* held */
    ead_device_memory memory;
    size_t n_host_layers; /* the first so many mixtures have their routed experts on the CPU */
    ead_status status;    /* of their upload, which fails every step until other weights come */
    ead_error error;

    bool takes;            /* the host is to let go of its copy */
    ead_held_matrix *held; /* any head's is the first */
    size_t n_held, held_capacity;
} ead_device_weights;

/* The adapters that recent steps have used, one after another in one array. */
typedef struct {
    ead_device_memory memory;
    ead_device_ptr start;
    size_t size, used;
    struct ead_placed_adapter {
        uint64_t hash[2];
        uint32_t place;
    } * placed;
    size_t count, capacity;
} ead_device_adapters;

/* The most that any operation needs of each array that they share. */
typedef struct {
    /* For each row. */
    size_t input, additions; /* of a product */
    size_t picks;
    size_t inner, cells; /* of its picks together */
    size_t exchanged;    /* with the CPU, for its experts */

    /* For all rows. */
    size_t places; /* of picks */
    size_t least_partials;
} ead_device_widths;

typedef struct {
    ead_executor base;
    const ead_model *model;
    ead_device *device;
    ead_device_head head; /* zeroed without one */
    size_t max_runs;
    ead_device_pass passes[EAD_PASSES];
    ead_device_weights weights;
    ead_device_adapters adapters;
    struct ead_mixer *mixer; /* for the experts that stay on the CPU; or NULL */

    ead_device_memory cache, scratch;
    ead_cache_part *parts; /* of the cache: one for each operation that has state */
    size_t n_parts;

    ead_device_widths most;
    ead_device_ptr floats, blocks; /* a product's input, prepared */
    ead_device_ptr handed;         /* the blocks that one operation quantises for the next */
    ead_device_ptr additions;      /* what adapters add to the projection in hand */
    ead_device_ptr partials;       /* of attention, or the scores of entries */
    size_t partial_floats;
    struct {
        ead_device_ptr picks, places, sources, slabs;
        ead_device_ptr inner, inner_blocks, cells;
        ead_device_ptr exchanged;
    } mixture;

    /* The scratch's staging has the step's table, and then what crosses to or from the host. */
    ead_device_ptr table, results;
    size_t table_bytes;
} ead_device_executor;

/* ---- executor.c ---- */

/* What an executor of this size reserves beside its weights and its cache, with all experts on the device. */
size_t ead_device_step_bytes(ead_device *device, const ead_model *model, ead_executor_size size);

/* The failure of its weights or of its device, if there is one. */
ead_status ead_device_executor_outcome(const ead_device_executor *x, ead_error *err);

/* Where the state of the operation with this offset lies. */
const ead_cache_part *ead_device_part(const ead_device_executor *x, const ead_device_pass *pass,
                                      ead_state_kind kind, size_t offset);

/* ---- weights.c ---- */

/* The memory that the weights, and a later model, would leave. */
ead_status ead_device_room(const ead_backend *backend, const ead_weight_set *set, ead_claims claims,
                           size_t *room, ead_error *err);

/* How many mixtures are to keep their routed experts on the CPU, so that these claims are met. */
size_t ead_count_host_layers(const ead_backend *backend, const ead_weight_set *set, ead_claims claims);

bool ead_are_on_host(const ead_device_executor *x, const ead_program *program, const ead_op *mixture);

/* A failure stays in the weights' status. */
void ead_device_load_weights(ead_device_executor *x, ead_weight_set *set);
void ead_device_free_weights(ead_device_executor *x);

/* Gives back the host's memory behind the matrices that the device holds, if it is to. */
void ead_device_take_weights(ead_device_executor *x);

/* Returns the head's matrix to the host. */
void ead_device_return_head(ead_device_executor *x);

/* ---- adapters.c ---- */

/* Brings those of a plan to the device. It may wait, and reserve memory. */
ead_status ead_device_hold_adapters(ead_device_executor *x, const ead_plan *plan, ead_error *err);
uint32_t ead_device_adapter_place(const ead_device_adapters *adapters, const struct ead_adapter *adapter);
void ead_device_free_adapters(ead_device_adapters *adapters);

/* ---- step.c ---- */

/* Refuses, by name, a program that the device cannot run. */
ead_status ead_device_check_program(const ead_program *program, ead_error *err);

/* An executor's calls that run a plan. */
ead_status ead_device_run_plan(ead_executor *self, const ead_plan *plan, ead_error *err);
ead_status ead_device_draft(ead_executor *self, const ead_plan *plan, ead_error *err);

#endif
