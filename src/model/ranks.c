#include "model/ranks.h"

#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/system.h"

/* Rank 0 has the last layers, and the head too, so the others take what does not divide evenly. */
static size_t layers_of(const ead_split *split, const ead_outline *outline, size_t rank) {
    if (split->layers)
        return split->layers[rank];
    const size_t last = ead_max(outline->n_layers / split->n_ranks, outline->n_joined);
    if (rank == 0)
        return last;
    const size_t rest = outline->n_layers - last, others = split->n_ranks - 1;
    return rest / others + (rank <= rest % others);
}

static ead_status check_shared_keys(const ead_split *split, const ead_outline *outline, ead_error *err) {
    const size_t n_joined = outline->n_joined, n_free = outline->n_layers - n_joined;
    if (n_joined && split->n_ranks > n_free + 1)
        return ead_fail(err, EAD_ERR_ARG,
                        "there are %zu ranks, but the model's last %zu layers share their keys, so it can "
                        "have at most %zu",
                        split->n_ranks, n_joined, n_free + 1);
    if (n_joined && layers_of(split, outline, 0) < n_joined)
        return ead_fail(err, EAD_ERR_ARG,
                        "rank 0 is to hold %zu layers, but the last %zu share their keys; give it at least "
                        "those, and divide the first %zu as you like",
                        layers_of(split, outline, 0), n_joined, n_free);
    return EAD_OK;
}

ead_status ead_ranks_divide(const ead_split *split, const ead_outline *outline, ead_layer_range *own,
                            ead_error *err) {
    const size_t n_layers = outline->n_layers;
    EAD_TRY(EAD_CHECK_RESERVED(split, "ead_split", err));
    if (split->rank >= split->n_ranks || !split->send || !split->receive)
        return ead_fail(err, EAD_ERR_ARG, "a split needs a rank below n_ranks, and both its functions");
    if (split->n_ranks > n_layers)
        return ead_fail(err, EAD_ERR_ARG, "there are %zu ranks, but the model has only %zu layers",
                        split->n_ranks, n_layers);
    EAD_TRY(check_shared_keys(split, outline, err));
    size_t first = 0;
    for (size_t turn = 1; turn <= split->n_ranks; turn++) {
        const size_t rank = turn % split->n_ranks, count = layers_of(split, outline, rank);
        if (count == 0 || count > n_layers)
            return ead_fail(err, EAD_ERR_ARG, "rank %zu is to hold %zu layers, of the model's %zu", rank,
                            count, n_layers);
        if (rank == split->rank)
            *own = (ead_layer_range){first, count};
        first += count;
    }
    if (first != n_layers)
        return ead_fail(err, EAD_ERR_ARG, "the ranks' layers add up to %zu, but the model has %zu", first,
                        n_layers);
    return EAD_OK;
}

/* ---- The greeting ---- */

enum { MOST_TENSORS = (64 + 2 * EAD_MOST_GROUPS + 6 * EAD_MOST_EXPERTS) * EAD_MAX_LAYERS };
static const char magic[8] = "EADRING";

typedef struct {
    uint64_t machine, available, slot_bytes[EAD_STATE_KINDS];
} rank_note;

typedef struct {
    ead_sample sample;
    uint64_t hash; /* 0 until a rank that holds it has signed */
} tensor_note;

/* The first three members keep their places in every protocol. */
typedef struct {
    char magic[8];
    uint32_t protocol, numerics;
    uint64_t configuration, n_tensors, has_mtp;
    uint64_t next_layer; /* the first that no rank so far holds */
    rank_note notes[EAD_MAX_LAYERS];
    tensor_note tensors[MOST_TENSORS]; /* only n_tensors of them travel */
} greeting;

static size_t greeting_size(size_t n_tensors) {
    return offsetof(greeting, tensors) + n_tensors * sizeof(tensor_note);
}

static void sign(greeting *g, size_t rank, const ead_rank_share *own) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    g->notes[rank] =
        (rank_note){.machine = XXH3_64bits(host, strlen(host)), .available = ead_available_memory()};
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        g->notes[rank].slot_bytes[kind] = own->slot[kind].own;
    g->next_layer = own->layers.first + own->layers.count;
}

static ead_status check_versions(const greeting *g, size_t size, ead_error *err) {
    if (size == 0)
        return ead_fail(err, EAD_ERR_CANCELLED, "rank 0 has ended");
    if (size < offsetof(greeting, configuration) || memcmp(g->magic, magic, sizeof magic) != 0)
        return ead_fail(err, EAD_ERR_FORMAT, "the first message is no greeting; run Eadem on every rank");
    if (g->numerics != EAD_NUMERICS)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "rank 0 has numerics version %u and this rank %d; run one version on every rank",
                        g->numerics, EAD_NUMERICS);
    if (g->protocol != EAD_SPLIT_PROTOCOL)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "rank 0 has protocol version %u and this rank %d; run one version on every rank",
                        g->protocol, EAD_SPLIT_PROTOCOL);
    if (g->n_tensors > MOST_TENSORS || size != greeting_size(g->n_tensors))
        return ead_fail(err, EAD_ERR_FORMAT, "the greeting has a wrong size, %zu bytes", size);
    return EAD_OK;
}

/* Formats differ in whether a rotation's table is a tensor, so the ranks do not compare those. */
static size_t count_tensors(const ead_binding_list *bindings) {
    size_t count = 0;
    for (size_t i = 0; i < bindings->count; i++)
        count += !bindings->items[i].of_rotation;
    return count;
}

/* A hash of 0 is unknown. */
static bool differ(uint64_t a, uint64_t b) {
    return a && b && a != b;
}

static bool agrees(const tensor_note *note, const ead_binding *b) {
    return note->sample.shape == b->sample.shape && !differ(note->sample.first_row, b->sample.first_row) &&
           !differ(note->hash, b->hash);
}

static ead_status compare(const greeting *g, const ead_rank_share *own, ead_error *err) {
    static const char advice[] = "give every rank the same model, 'quant' and 'kv'";
    const size_t n_tensors = count_tensors(own->bindings);
    if (g->n_tensors != n_tensors)
        return ead_fail(err, EAD_ERR_FORMAT, "the weights have %zu tensors, and rank 0's %zu; %s", n_tensors,
                        (size_t)g->n_tensors, advice);
    const tensor_note *note = g->tensors;
    for (const ead_binding *b = own->bindings->items; b < own->bindings->items + own->bindings->count; b++) {
        if (b->of_rotation)
            continue;
        if (!agrees(note, b))
            return ead_fail(err, EAD_ERR_FORMAT, "the weights differ from rank 0's in tensor '%s'; %s",
                            b->tensor->name, advice);
        note++;
    }
    if (g->configuration != own->configuration)
        return ead_fail(err, EAD_ERR_FORMAT, "the configuration or the vocabulary differs from rank 0's; %s",
                        advice);
    if (g->next_layer != own->layers.first)
        return ead_fail(err, EAD_ERR_ARG,
                        "this rank starts at layer %zu, but those before it hold %zu; give every rank the "
                        "same 'layers'",
                        own->layers.first, (size_t)g->next_layer);
    return EAD_OK;
}

/* Ranks on one machine share its memory, and the last of them to load saw the least of it. The room holds
 * whichever kind of state fills it. */
static size_t cache_room(const rank_note *notes, size_t n_ranks, const ead_byte_share *slot) {
    double room = (double)(SIZE_MAX / 2);
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        for (size_t i = 0; i < n_ranks; i++) {
            double held = 0;
            for (size_t k = 0; k < n_ranks; k++)
                held += notes[k].machine == notes[i].machine ? (double)notes[k].slot_bytes[kind] : 0;
            const double fits = held > 0 ? (double)notes[i].available * (double)slot[kind].all / held : room;
            room = fits < room ? fits : room;
        }
    }
    return (size_t)room;
}

static void begin_greeting(greeting *g, const ead_rank_share *own) {
    memcpy(g->magic, magic, sizeof magic);
    g->protocol = EAD_SPLIT_PROTOCOL;
    g->numerics = EAD_NUMERICS;
    g->configuration = own->configuration;
    g->has_mtp = own->has_mtp;
    for (const ead_binding *b = own->bindings->items; b < own->bindings->items + own->bindings->count; b++)
        if (!b->of_rotation)
            g->tensors[g->n_tensors++] = (tensor_note){.sample = b->sample, .hash = b->hash};
}

static void exchange_hashes(greeting *g, ead_binding_list *bindings) {
    tensor_note *note = g->tensors;
    for (ead_binding *b = bindings->items; b < bindings->items + bindings->count; b++) {
        if (b->of_rotation)
            continue;
        if (b->elsewhere)
            b->hash = note->hash;
        else
            note->hash = b->hash;
        note++;
    }
}

static ead_status greet(greeting *g, ead_ranks *ranks, ead_rank_share *own, ead_error *err) {
    const ead_split *ring = &ranks->ring;
    if (ring->rank == 0) {
        begin_greeting(g, own);
        EAD_TRY(ring->send(ring->user, g, greeting_size(g->n_tensors), err));
    }
    size_t size;
    EAD_TRY(ring->receive(ring->user, g, sizeof *g, &size, err));
    EAD_TRY(check_versions(g, size, err));
    EAD_TRY(compare(g, own, err));
    exchange_hashes(g, own->bindings);
    own->has_mtp = g->has_mtp;
    sign(g, ring->rank, own);
    if (ring->rank > 0)
        return ring->send(ring->user, g, size, err);
    ranks->cache_room = cache_room(g->notes, ring->n_ranks, own->slot);
    return EAD_OK;
}

ead_status ead_ranks_greet(ead_ranks *ranks, ead_rank_share *own, ead_error *err) {
    assert(own->bindings->count <= MOST_TENSORS);
    greeting *g = calloc(1, sizeof *g);
    const ead_status status = g ? greet(g, ranks, own, err) : ead_fail_nomem(err);
    free(g);
    return status;
}
