#include "executor/split/stage.h"

#include <stdio.h>
#include <stdlib.h>

#include "model/adapter.h"

static void announce(const ead_stage *stage, const ead_pool *pool, const ead_engine_options *options) {
    const ead_model *m = stage->model;
    char line[160], threads[32] = "";
    if (pool)
        snprintf(threads, sizeof threads, " on %zu thread%s", ead_pool_size(pool),
                 ead_pool_size(pool) == 1 ? "" : "s");
    snprintf(line, sizeof line, "layers %zu to %zu of %zu%s, with %s%s", m->own.first + 1,
             m->own.first + m->own.count, m->outline.n_layers, ead_model_has_head(m) ? " and the head" : "",
             stage->local->name, threads);
    if (options->log)
        options->log(options->log_user, line);
}

ead_status ead_stage_open(ead_stage *stage, const ead_model *model, const ead_backend *backend,
                          const ead_engine_options *options, ead_executor_size size, ead_error *err) {
    *stage = (ead_stage){
        .model = model,
        .capacity = ead_wire_capacity(&model->outline, size, model->outline.widest_cut),
        .most_pages = ead_most_pages(&model->outline, size.capacity),
    };
    stage->message = malloc(stage->capacity);
    stage->before = calloc(ead_wire_slots(size.capacity), sizeof *stage->before);
    stage->slots = calloc(stage->most_pages * EAD_SLICE_ROWS * EAD_PAGE_KINDS, sizeof *stage->slots);
    if (!stage->message || !stage->before || !stage->slots)
        return ead_fail_nomem(err);
    size.max_runs = EAD_SLICE_ROWS;
    EAD_TRY(ead_executor_create(model, backend, size, &stage->local, err));
    announce(stage, backend->pool, options);
    return EAD_OK;
}

void ead_stage_close(ead_stage *stage) {
    if (stage->local)
        stage->local->destroy(stage->local);
    free(stage->message);
    free(stage->before);
    free(stage->slots);
    *stage = (ead_stage){0};
}

ead_status ead_stage_receive(ead_stage *stage, ead_error *err) {
    const ead_split *ring = &stage->model->ranks->ring;
    return ring->receive(ring->user, stage->message, stage->capacity, &stage->size, err);
}

ead_status ead_stage_refuse(const ead_model *model, size_t size, const char *fault, ead_error *err) {
    const ead_split *ring = &model->ranks->ring;
    return ead_fail(err, EAD_ERR_IO, "a message of %zu bytes from rank %zu %s", size,
                    (ring->rank + ring->n_ranks - 1) % ring->n_ranks, fault);
}

/* ---- Steps ---- */

static const char wrong_size[] = "has a wrong size", no_page[] = "names a page that does not exist";

static bool exists(const ead_stage *stage, ead_state_kind kind, uint32_t slot) {
    return slot < stage->local->capacity.slots[kind];
}

/* Each of these returns what is wrong with the message, or NULL. */

static const char *take_links(ead_stage *stage, const ead_wire_link *links, size_t count) {
    for (const ead_wire_link *link = links; link < links + count; link++) {
        const ead_state_kind kind = link->slot % EAD_STATE_KINDS;
        if (kind == EAD_RECURRENT || !exists(stage, kind, link->slot / EAD_STATE_KINDS) ||
            !exists(stage, kind, link->before))
            return no_page;
        stage->before[link->slot] = link->before;
    }
    return NULL;
}

static const char *take_run(ead_stage *stage, const ead_wire_run *run, ead_plan *plan) {
    const size_t end = (size_t)run->position + run->n_rows, n_pages = ead_div_up(end, EAD_PAGE);
    if (run->n_rows == 0 || run->n_wanted > run->n_rows ||
        plan->n_rows + run->n_rows > stage->local->max_rows)
        return "has a wrong number of rows";
    if (end > stage->model->outline.context || n_pages > stage->most_pages)
        return "goes past the context";
    ead_run *taken = &plan->runs[plan->n_runs];
    *taken = (ead_run){
        .position = run->position,
        .n_rows = run->n_rows,
        .n_wanted = run->n_wanted,
        .long_context = run->variant % 2,
    };
    if (run->variant / 2) {
        ead_adapter *adapter = ead_adapter_by_tag(stage->model, run->variant / 2);
        if (!adapter)
            return "names an adapter that this rank lacks; give every rank the same ones";
        taken->adapter = adapter;
        ead_adapter_release(adapter); /* the model's list keeps it while an engine runs */
    }
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++) {
        if (stage->local->capacity.slots[kind] == 0)
            continue;
        if (!exists(stage, kind, run->last_slots[kind]))
            return no_page;
        uint32_t *slots = stage->slots + (plan->n_runs * EAD_PAGE_KINDS + kind) * stage->most_pages;
        const size_t first = ead_first_page(&stage->model->outline, kind, run->position);
        slots[n_pages - 1] = run->last_slots[kind];
        for (size_t i = n_pages - 1; i > first; i--)
            slots[i - 1] = stage->before[ead_wire_slot(kind, slots[i])];
        taken->slots[kind] = slots;
    }
    plan->n_runs++;
    plan->n_rows += run->n_rows;
    plan->n_wants += run->n_wanted;
    return NULL;
}

static const char *take_state(const ead_stage *stage, const ead_wire_state *state, ead_run *run) {
    static const char impossible[] = "has a recurrent state that does not fit its run";
    const size_t end = run->position + run->n_rows;
    if (!exists(stage, EAD_RECURRENT, state->slot) || state->place >= stage->local->capacity.places)
        return no_page;
    if (state->before > run->position || run->position - state->before > EAD_MAX_DRAFT ||
        state->after <= run->position || state->after > end || end - state->after > EAD_MAX_DRAFT ||
        state->n_saves > EAD_MOST_SAVES)
        return impossible;
    for (size_t i = 0; i < state->n_saves; i++) {
        const ead_save save = state->saves[i];
        if (!exists(stage, EAD_RECURRENT, save.slot) || save.slot == state->slot)
            return no_page;
        if (save.position <= (i ? state->saves[i - 1].position : state->before) ||
            save.position > state->after)
            return impossible;
    }
    run->state = (ead_run_state){
        .slot = state->slot,
        .place = state->place,
        .before = state->before,
        .after = state->after,
        .saves = state->saves,
        .n_saves = state->n_saves,
    };
    return NULL;
}

static const char *take_tokens(const ead_stage *stage, const int32_t *tokens, ead_plan *plan) {
    for (size_t i = 0; i < plan->n_rows; i++)
        if ((uint32_t)tokens[i] >= stage->model->outline.n_logits)
            return "holds a token that does not exist";
    for (size_t i = 0; i < plan->n_runs; tokens += plan->runs[i++].n_rows)
        plan->runs[i].tokens = tokens;
    return NULL;
}

static const char *take_step(ead_stage *stage, ead_plan *plan) {
    const ead_model *model = stage->model;
    const ead_outline *outline = &model->outline;
    const size_t n_runs = stage->message->n_runs, n_links = stage->message->n_links;
    if (n_runs == 0 || n_runs > EAD_SLICE_ROWS ||
        stage->size < ead_wire_step_size(outline, n_runs, n_links, 0, 0))
        return wrong_size;
    ead_wire_run *runs = (ead_wire_run *)(stage->message + 1);
    ead_wire_state *states = (ead_wire_state *)(runs + n_runs);
    ead_wire_link *links = (ead_wire_link *)(states + ead_wire_states(outline, n_runs));
    const char *fault = take_links(stage, links, n_links);
    for (size_t i = 0; i < n_runs && !fault; i++)
        fault = take_run(stage, &runs[i], plan);
    for (size_t i = 0; i < ead_wire_states(outline, n_runs) && !fault; i++)
        fault = take_state(stage, &states[i], &plan->runs[i]);
    if (fault)
        return fault;
    const size_t size = ead_wire_step_size(outline, n_runs, n_links, plan->n_rows, outline->entry.width);
    const size_t grown = ead_wire_step_size(outline, n_runs, n_links, plan->n_rows, outline->exit.width);
    if (stage->size != size || grown > stage->capacity)
        return wrong_size;
    if (ead_model_has_head(model) && plan->n_wants > stage->wanted.n_wants)
        return "wants results that were not asked for";
    int32_t *tokens = (int32_t *)(links + n_links);
    plan->stream = (float *)(tokens + plan->n_rows);
    fault = take_tokens(stage, tokens, plan);
    if (!fault && !ead_model_has_head(model))
        stage->size = grown;
    return fault;
}

static ead_status step(ead_stage *stage, ead_error *err) {
    ead_plan *wanted = &stage->wanted;
    ead_plan plan = {stage->runs, .wants = wanted->wants, .ids = wanted->ids, .logprobs = wanted->logprobs};
    const char *fault = take_step(stage, &plan);
    if (fault)
        return ead_stage_refuse(stage->model, stage->size, fault, err);
    if (ead_model_has_head(stage->model) && plan.n_wants) {
        plan.n_hidden = plan.n_wants - ead_min(plan.n_wants, wanted->n_wants - wanted->n_hidden);
        plan.hidden = wanted->hidden;
        if (plan.n_hidden)
            wanted->hidden += plan.n_hidden * stage->model->outline.head_width;
        wanted->n_hidden -= plan.n_hidden;
        wanted->wants += plan.n_wants;
        wanted->ids += plan.n_wants;
        wanted->logprobs += plan.n_wants;
        wanted->n_wants -= plan.n_wants;
    }
    return stage->local->run(stage->local, &plan, err);
}

/* ---- Slots. Their bytes go layer by layer, so each rank's part is in one piece. ---- */

static const char unreadable[] = "asks for a page that cannot be read";

/* This rank has put so many bytes after the message. On rank 0 they complete it. */
static const char *add_to_answer(ead_stage *stage, size_t size) {
    const ead_wire_header *header = stage->message;
    stage->size += size;
    if (!stage->answer)
        return NULL;
    if (header->kind != stage->question.kind || header->slot != stage->question.slot)
        return "holds a page that was not asked for";
    memcpy(stage->answer, header + 1, stage->size - sizeof *header);
    stage->answer = NULL;
    return NULL;
}

static const char *move_slot(ead_stage *stage) {
    ead_executor *local = stage->local;
    const ead_wire_header *header = stage->message;
    const ead_state_kind kind = header->slot % EAD_STATE_KINDS;
    const uint32_t slot = header->slot / EAD_STATE_KINDS;
    const ead_byte_share share = local->outline->slot[kind];
    char *bytes = (char *)(header + 1);
    const size_t size = stage->size - sizeof *header;
    if (!exists(stage, kind, slot) || !exists(stage, kind, header->from))
        return no_page;

    if (header->kind == EAD_WIRE_COPY) {
        if (size != 0 || slot == header->from)
            return wrong_size;
        local->copy_slot(local, kind, slot, header->from);
    } else if (header->kind == EAD_WIRE_WRITE) {
        if (size != share.all - share.before)
            return wrong_size;
        local->write_slot(local, kind, slot, bytes);
        memmove(bytes, bytes + share.own, size - share.own);
        stage->size -= share.own;
    } else {
        if (size != share.before)
            return wrong_size;
        if (!local->read_slot(local, kind, slot, bytes + share.before))
            return unreadable;
        return add_to_answer(stage, share.own);
    }
    return NULL;
}

static const char *add_routes(ead_stage *stage) {
    ead_executor *local = stage->local;
    const ead_layer_range own = stage->model->own;
    const size_t bytes = ead_route_bytes(local->outline);
    const uint32_t slot = stage->message->slot / EAD_STATE_KINDS;
    if (!exists(stage, EAD_PAGED, slot))
        return no_page;
    if (bytes == 0 || stage->size != sizeof *stage->message + own.first * bytes)
        return wrong_size;
    if (!local->read_routes(local, slot, (uint16_t *)((char *)stage->message + stage->size)))
        return unreadable;
    return add_to_answer(stage, own.count * bytes);
}

ead_status ead_stage_act(ead_stage *stage, ead_error *err) {
    const char *fault = wrong_size;
    if (stage->size >= sizeof *stage->message) {
        switch (stage->message->kind) {
        case EAD_WIRE_STEP:
            return step(stage, err);
        case EAD_WIRE_COPY:
        case EAD_WIRE_READ:
        case EAD_WIRE_WRITE:
            fault = move_slot(stage);
            break;
        case EAD_WIRE_ROUTES:
            fault = add_routes(stage);
            break;
        case EAD_WIRE_OPEN:
            fault = stage->size == sizeof(ead_wire_open) ? NULL : wrong_size;
            break;
        case EAD_WIRE_CLOSE:
            fault = stage->size == sizeof *stage->message ? NULL : wrong_size;
            break;
        default:
            fault = "is of no known kind";
        }
    }
    return fault ? ead_stage_refuse(stage->model, stage->size, fault, err) : EAD_OK;
}
