#include "executor/split/stage.h"

#include <stdio.h>
#include <stdlib.h>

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
                          const ead_engine_options *options, size_t max_rows, size_t n_pages,
                          ead_error *err) {
    *stage = (ead_stage){
        .model = model,
        .capacity = ead_wire_capacity(max_rows, n_pages, model->outline.page.all, model->outline.widest_cut),
        .most_pages = ead_most_pages(model, n_pages),
    };
    stage->message = malloc(stage->capacity);
    stage->before = calloc(n_pages, sizeof *stage->before);
    stage->pages = calloc(EAD_SLICE_ROWS * stage->most_pages, sizeof *stage->pages);
    if (!stage->message || !stage->before || !stage->pages)
        return ead_fail_nomem(err);
    const ead_executor_size size = {max_rows, EAD_SLICE_ROWS, n_pages};
    EAD_TRY(ead_executor_create(model, backend, size, &stage->local, err));
    announce(stage, backend->pool, options);
    return EAD_OK;
}

void ead_stage_close(ead_stage *stage) {
    if (stage->local)
        stage->local->destroy(stage->local);
    free(stage->message);
    free(stage->before);
    free(stage->pages);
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

/* Each of these returns what is wrong with the message, or NULL. */

static const char *take_links(ead_stage *stage, const ead_wire_link *links, size_t count) {
    for (const ead_wire_link *link = links; link < links + count; link++) {
        if (link->page >= stage->local->n_pages || link->before >= stage->local->n_pages)
            return no_page;
        stage->before[link->page] = link->before;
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
    if (run->last_page >= stage->local->n_pages)
        return no_page;
    uint32_t *pages = stage->pages + plan->n_runs * stage->most_pages;
    pages[n_pages - 1] = run->last_page;
    for (size_t i = n_pages - 1; i > 0; i--)
        pages[i - 1] = stage->before[pages[i]];
    plan->runs[plan->n_runs++] = (ead_run){
        .pages = pages,
        .position = run->position,
        .n_rows = run->n_rows,
        .n_wanted = run->n_wanted,
        .long_context = run->long_context,
    };
    plan->n_rows += run->n_rows;
    plan->n_wants += run->n_wanted;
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
    const size_t n_runs = stage->message->n_runs, n_links = stage->message->n_links;
    if (n_runs == 0 || n_runs > EAD_SLICE_ROWS || stage->size < ead_wire_step_size(n_runs, n_links, 0, 0))
        return wrong_size;
    ead_wire_run *runs = (ead_wire_run *)(stage->message + 1);
    ead_wire_link *links = (ead_wire_link *)(runs + n_runs);
    const char *fault = take_links(stage, links, n_links);
    for (size_t i = 0; i < n_runs && !fault; i++)
        fault = take_run(stage, &runs[i], plan);
    if (fault)
        return fault;
    const size_t width = model->own.first ? model->outline.entry.width : 1;
    const size_t grown = ead_wire_step_size(n_runs, n_links, plan->n_rows, model->outline.exit.width);
    if (stage->size != ead_wire_step_size(n_runs, n_links, plan->n_rows, width) || grown > stage->capacity)
        return wrong_size;
    if (ead_model_has_head(model) && plan->n_wants > stage->wanted.n_wants)
        return "wants results that were not asked for";
    void *rows = links + n_links;
    plan->stream = rows;
    fault = model->own.first ? NULL : take_tokens(stage, rows, plan);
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
        wanted->wants += plan.n_wants;
        wanted->ids += plan.n_wants;
        wanted->logprobs += plan.n_wants;
        wanted->n_wants -= plan.n_wants;
    }
    return stage->local->run(stage->local, &plan, err);
}

/* ---- Pages. Their bytes go layer by layer, so each rank's part is in one piece. ---- */

static const char *move_page(ead_stage *stage) {
    ead_executor *local = stage->local;
    const ead_wire_header *header = stage->message;
    char *bytes = (char *)(header + 1);
    const size_t size = stage->size - sizeof *header, earlier = stage->model->outline.page.before;
    if (header->page >= local->n_pages || header->from >= local->n_pages)
        return no_page;

    if (header->kind == EAD_WIRE_COPY) {
        if (size != 0 || header->page == header->from)
            return wrong_size;
        local->copy_page(local, header->page, header->from);
    } else if (header->kind == EAD_WIRE_WRITE) {
        if (size != stage->model->outline.page.all - earlier)
            return wrong_size;
        local->write_page(local, header->page, bytes);
        memmove(bytes, bytes + local->page_bytes, size - local->page_bytes);
        stage->size -= local->page_bytes;
    } else {
        if (size != earlier)
            return wrong_size;
        if (!local->read_page(local, header->page, bytes + earlier))
            return "asks for a page that cannot be read";
        stage->size += local->page_bytes;
        if (stage->page)
            memcpy(stage->page, bytes, earlier + local->page_bytes);
        stage->page = NULL;
    }
    return NULL;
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
            fault = move_page(stage);
            break;
        case EAD_WIRE_OPEN:
        case EAD_WIRE_CLOSE:
            fault = stage->size == sizeof *stage->message ? NULL : wrong_size;
            break;
        default:
            fault = "is of no known kind";
        }
    }
    return fault ? ead_stage_refuse(stage->model, stage->size, fault, err) : EAD_OK;
}
