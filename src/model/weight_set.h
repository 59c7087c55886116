/* One set of a model's weights, with its program and its name. A set never changes: an update builds
 * another, and the old one lasts for as long as anything holds it. */
#ifndef EAD_MODEL_WEIGHT_SET_H
#define EAD_MODEL_WEIGHT_SET_H

#include <stdatomic.h>

#include "base/buffer.h"
#include "model/weights.h"

enum { EAD_FINGERPRINT_SIZE = 33 };

typedef struct ead_weight_set {
    ead_weights weights;
    ead_program program;
    char fingerprint[EAD_FINGERPRINT_SIZE];
    ead_buffer source;          /* the members of a record's `stats.source` */
    struct ead_weight_set *mtp; /* held; or NULL */

    /* Names the state that these weights leave in a cache: the fingerprint, or a hash of that and the MTP
     * layer. */
    char state_name[EAD_FINGERPRINT_SIZE];
    uint64_t serial; /* counts the model's updates; a later set may reuse an address, but not this */
    atomic_size_t holders;
    atomic_size_t taken_bytes; /* of matrices that only a device holds now */
} ead_weight_set;

/* The part of a model that changes while threads share it. */
typedef struct {
    pthread_mutex_t mutex;
    ead_weight_set *set;
    struct ead_adapter *adapters; /* a list */
    size_t n_engines;
    bool is_taken; /* by an engine that no other may join or follow */
} ead_current_weights;

/* Counts an engine among a model's, or refuses it. With `takes`, it is to be the last. */
ead_status ead_model_enlist(const ead_model *model, bool takes, ead_error *err);

/* An engine that failed before it took anything leaves the model free. */
void ead_model_discharge(const ead_model *model, bool has_started);

/* An empty one, which the caller holds; or NULL. */
ead_weight_set *ead_weight_set_create(void);

/* The model's weights as they are now, or NULL if it has none. Any thread may hold and release them. */
ead_weight_set *ead_weight_set_hold(const ead_model *model);

/* Accepts NULL. */
void ead_weight_set_release(ead_weight_set *set);

#endif
