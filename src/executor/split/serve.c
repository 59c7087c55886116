/* What every rank but 0 does: receive, act, pass on. */
#include "base/float_modes.h"
#include "executor/split/stage.h"

/* Until the engine closes, or an empty message comes. */
static ead_status serve_engine(ead_stage *stage, const ead_split *ring, ead_error *err) {
    do {
        EAD_TRY(ead_stage_receive(stage, err));
        if (stage->size == 0)
            break;
        EAD_TRY(ead_stage_act(stage, err));
        EAD_TRY(ring->send(ring->user, stage->message, stage->size, err));
    } while (stage->message->kind != EAD_WIRE_CLOSE);
    return EAD_OK;
}

static ead_status serve(const ead_model *model, const ead_engine_options *options, const ead_backend *backend,
                        ead_error *err) {
    const ead_split *ring = &model->ranks->ring;
    for (;;) {
        ead_wire_header open;
        size_t size;
        EAD_TRY(ring->receive(ring->user, &open, sizeof open, &size, err));
        if (size == 0)
            return EAD_OK;
        if (size != sizeof open || open.kind != EAD_WIRE_OPEN || open.max_rows == 0 ||
            open.max_rows > EAD_MOST_ROWS || open.n_pages == 0 || open.n_pages > EAD_MOST_PAGES)
            return ead_stage_refuse(model, size, "does not start an engine", err);

        ead_stage stage;
        ead_status status = ead_stage_open(&stage, model, backend, options, open.max_rows, open.n_pages, err);
        if (status == EAD_OK)
            status = ring->send(ring->user, &open, sizeof open, err);
        if (status == EAD_OK)
            status = serve_engine(&stage, ring, err);
        const bool ended = stage.size == 0;
        ead_stage_close(&stage);
        if (status != EAD_OK || ended)
            return status;
    }
}

ead_status ead_split_serve(const ead_model *model, const ead_engine_options *options, ead_error *err) {
    if (!model->ranks || ead_model_has_head(model))
        return ead_fail(err, EAD_ERR_ARG, "only a split's ranks from 1 up serve; rank 0 starts an engine");
    const ead_engine_options given = options ? *options : (ead_engine_options){0};
    ead_backend backend;
    ead_status status = ead_backend_open(&backend, &given, err);
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    if (status == EAD_OK)
        status = serve(model, &given, &backend, err);
    ead_float_modes_leave(&modes);
    ead_backend_close(&backend);
    return status;
}
