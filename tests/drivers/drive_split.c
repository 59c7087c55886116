/* Three ranks in one process, with faults on their links.
 *
 *     drive_split MODEL FOLDER
 *
 * A session uses every kind of message. It is repeated with each of its messages lost, resized and damaged in
 * turn. Prints each failure's message. */
#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "eadem/weights.h"
#include "executor/split/wire.h"
#include "support/thread_ring.h"

enum { PROMPT = 70, REPLY = 2 };

/* Through the first token of a step with one run. */
enum { DAMAGED_WORDS = (sizeof(ead_wire_header) + sizeof(ead_wire_run)) / sizeof(uint32_t) + 1 };

typedef enum { NONE, LOST, SHORTER, LONGER, WORD } fault_kind;

typedef struct {
    thread_ring ring;
    fault_kind kind;
    size_t rank, index, word; /* of the message at fault */
    bool struck;
    size_t seen[MOST_RING_RANKS];
    uint32_t kinds;
} trial;

static bool tamper(thread_ring *ring, size_t rank, void *bytes, size_t *size, size_t capacity) {
    trial *t = (trial *)ring;
    const size_t index = t->seen[rank]++;
    if (index > 0)
        t->kinds |= 1u << ((ead_wire_header *)bytes)->kind % 32;
    if (t->kind == NONE || rank != t->rank || index != t->index || (t->kind == LONGER && *size == capacity) ||
        (t->kind == WORD && 4 * t->word >= *size))
        return true;
    t->struck = true;
    if (t->kind == SHORTER)
        *size -= 1;
    if (t->kind == LONGER)
        ((char *)bytes)[(*size)++] = 0;
    if (t->kind == WORD)
        ((uint32_t *)bytes)[t->word] ^= 1u << 30;
    return t->kind != LOST;
}

typedef struct {
    int32_t ids[2][REPLY];
    size_t n_ids[2];
} answers;

/* Two samples of one prompt, so that a page is copied. */
static ead_status ask(ead_engine *engine, answers *out, ead_error *err) {
    int32_t prompt[PROMPT];
    for (int32_t i = 0; i < PROMPT; i++)
        prompt[i] = i * 7 % 251;
    ead_request request = ead_request_defaults();
    request.prompt = prompt;
    request.n_prompt = PROMPT;
    request.n = 2;
    request.draft = false;
    request.settings.rule.seed = 1;
    request.settings.max_tokens = REPLY;
    request.settings.ignore_eos = true;
    ead_reply *reply;
    REQUIRE(ead_submit(engine, &request, &reply, NULL) == EAD_OK);
    while (!ead_reply_wait(reply, -1))
        ;
    ead_status status = EAD_OK;
    for (size_t i = 0; i < 2; i++) {
        ead_choice choice;
        const ead_status own = ead_reply_read(reply, i, &choice, err);
        status = own == EAD_OK ? status : own;
        memcpy(out->ids[i], choice.ids, (out->n_ids[i] = choice.n_ids) * sizeof *choice.ids);
    }
    ead_reply_free(reply);
    return status;
}

static ead_engine_options options_for(const ead_model *model, const char *folder) {
    ead_engine_options options = ead_engine_defaults();
    options.threads = 1;
    options.parallel = 2;
    options.cache_bytes = 4 * EAD_PAGE * ead_model_get_info(model).cache_bytes_per_token;
    options.cache_dir = folder;
    return options;
}

/* The second engine takes no request. */
static ead_status session(trial *t, const char *folder, answers *out, ead_error *err) {
    ead_model *model;
    ead_status status = ring_start(&t->ring, &model, err);
    const bool loaded = status == EAD_OK;
    for (int turn = 0; turn < 2 && status == EAD_OK; turn++) {
        const ead_engine_options options = options_for(model, folder);
        ead_engine *engine;
        status = ead_engine_create(model, &options, &engine, err);
        if (status == EAD_OK && turn == 0)
            status = ask(engine, out, err);
        ead_engine_free(engine);
    }
    ead_model_free(model);
    REQUIRE(!loaded || status != EAD_ERR_IO || t->ring.failed);
    if (status == EAD_OK && t->ring.failed)
        status = ead_fail(err, EAD_ERR_IO, "closing failed");
    if (status != EAD_OK)
        ring_cut(&t->ring, EAD_OK, NULL);
    ead_error theirs;
    const ead_status other = ring_stop(&t->ring, &theirs);
    *err = other == EAD_OK ? *err : theirs;
    return other == EAD_OK ? status : other;
}

static void empty_folder(const char *folder) {
    DIR *list = opendir(folder);
    for (const struct dirent *entry; list && (entry = readdir(list));)
        unlinkat(dirfd(list), entry->d_name, 0);
    if (list)
        closedir(list);
}

static void try_fault(trial t, const char *folder, const answers *right) {
    const fault_kind kind = t.kind;
    answers got = {0};
    ead_error err = {0};
    const ead_status status = session(&t, folder, &got, &err);
    if (status != EAD_OK)
        puts(err.message);
    REQUIRE(t.struck || status == EAD_OK);
    if (kind == WORD) /* it may be a row's value, which only the transport can guard */
        return;
    REQUIRE(!t.struck || status != EAD_OK);
    for (size_t i = 0; i < 2; i++)
        REQUIRE(memcmp(got.ids[i], right->ids[i], got.n_ids[i] * sizeof(int32_t)) == 0);
}

static void check_refusals(thread_ring ring) {
    ead_model *model;
    ead_engine *engine, *second;
    ead_error err;
    REQUIRE(ring_start(&ring, &model, NULL) == EAD_OK);
    const ead_engine_options options = options_for(model, NULL);
    REQUIRE(ead_engine_create(model, &options, &engine, NULL) == EAD_OK);
    REQUIRE(ead_engine_create(model, &options, &second, &err) == EAD_ERR_ARG && puts(err.message) >= 0);
    REQUIRE(ead_model_update_from_path(model, ring.name, &err) == EAD_ERR_UNSUPPORTED &&
            puts(err.message) >= 0);
    REQUIRE(ead_split_serve(model, NULL, &err) == EAD_ERR_ARG && puts(err.message) >= 0);
    ead_engine_free(engine);
    ead_model_free(model);
    REQUIRE(ring_stop(&ring, NULL) == EAD_OK);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    const char *folder = argv[2];
    const thread_ring ring = {.name = argv[1], .n_ranks = 3, .tamper = tamper};
    check_refusals((thread_ring){.name = argv[1], .n_ranks = 2});

    trial alone = {.ring = {.name = argv[1], .n_ranks = 1}};
    answers right = {0};
    ead_error err;
    REQUIRE(session(&alone, NULL, &right, &err) == EAD_OK && right.n_ids[1] == REPLY);

    /* A cold session stores a page, and a warm one restores it. */
    uint32_t kinds = 0;
    for (int warm = 0; warm < 2; warm++) {
        trial clean = {.ring = ring};
        answers got = {0};
        empty_folder(folder);
        for (int i = 0; i <= warm; i++)
            REQUIRE(session((clean = (trial){.ring = ring}, &clean), folder, &got, &err) == EAD_OK);
        REQUIRE(memcmp(&got, &right, sizeof got) == 0);
        kinds |= clean.kinds;
        for (size_t at = 0; at < 3 * (warm ? 4 : clean.seen[0]); at++) {
            for (size_t how = LOST; how < WORD + DAMAGED_WORDS; how++) {
                if (!warm)
                    empty_folder(folder);
                const fault_kind kind = (fault_kind)ead_min(how, WORD);
                try_fault((trial){ring, kind, at % 3, at / 3, .word = how - kind}, folder, &right);
            }
        }
    }
    REQUIRE(kinds == (2u << EAD_WIRE_CLOSE) - 2);
    return 0;
}
