/* One rank's part of an engine: its layers and their cache, driven by messages. */
#ifndef EAD_EXECUTOR_SPLIT_STAGE_H
#define EAD_EXECUTOR_SPLIT_STAGE_H

#include "executor/split/wire.h"
#include "model/model.h"

typedef struct {
    const ead_model *model;
    ead_executor *local;
    ead_wire_header *message; /* the one in hand */
    size_t size, capacity;

    uint32_t *before; /* for each slot, by its number on the wire */
    uint32_t *slots;  /* [EAD_SLICE_ROWS][EAD_PAGE_KINDS][most_pages] */
    size_t most_pages;
    ead_run runs[EAD_SLICE_ROWS];

    /* Only on rank 0: where results go. Steps use up the wants, and a read sets `answer` to NULL. */
    ead_plan wanted;
    void *answer;
    ead_wire_header question;
} ead_stage;

/* Borrows the model and the backend. Close it after a failure too. */
ead_status ead_stage_open(ead_stage *stage, const ead_model *model, const ead_backend *backend,
                          const ead_engine_options *options, ead_executor_size size, ead_error *err);
void ead_stage_close(ead_stage *stage);

ead_status ead_stage_receive(ead_stage *stage, ead_error *err);

/* Checks the message in hand, does what it says, and turns it into the one for the next rank. */
ead_status ead_stage_act(ead_stage *stage, ead_error *err);

/* The failure for a message that cannot be right. */
ead_status ead_stage_refuse(const ead_model *model, size_t size, const char *fault, ead_error *err);

#endif
