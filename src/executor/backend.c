/* Chooses between the CPU and a device. */
#include <stdio.h>

#include "base/system.h"
#include "executor/device/pass/executor.h"

static bool is_cpu(const ead_engine_options *o) {
    return !o->device || strcmp(o->device, "cpu") == 0;
}

ead_status ead_engine_options_check(const ead_engine_options *o, ead_error *err) {
    ead_kernels kernels;
    if (is_cpu(o))
        return ead_kernels_init(&kernels, o->isa, err);
    ead_device_choice choice;
    EAD_TRY(ead_device_choose(o->device, &choice, err));
    return ead_device_check(&choice, err);
}

ead_status ead_backend_open(ead_backend *backend, const ead_engine_options *o, ead_error *err) {
    *backend = (ead_backend){
        .isa = o->isa,
        .screen = o->screen,
        .threads = o->threads,
        .cpu_experts = o->cpu_experts,
        .takes_weights = o->takes_weights,
        .log = o->log,
        .log_user = o->log_user,
    };
    EAD_TRY(EAD_CHECK_RESERVED(o, "ead_engine_options", err));
    if (is_cpu(o))
        return ead_pool_create(o->threads, &backend->pool, err);
    ead_device_choice choice;
    EAD_TRY(ead_device_choose(o->device, &choice, err));
    EAD_TRY(ead_device_open(&choice, &backend->device, err));
    if (o->log && (o->isa != EAD_ISA_AUTO || o->screen == EAD_SCREEN_ON)) {
        char line[128];
        snprintf(line, sizeof line, "%s is for the CPU, so device %s runs without it",
                 o->screen == EAD_SCREEN_ON ? "the screen" : "the instruction set",
                 backend->device->info.name);
        o->log(o->log_user, line);
    }
    return EAD_OK;
}

void ead_backend_close(ead_backend *backend) {
    ead_pool_destroy(backend->pool);
    ead_device_close(backend->device);
}

ead_status ead_backend_room(const ead_backend *backend, const ead_model *model, ead_claims claims,
                            size_t *room, ead_error *err) {
    if (!backend->device) {
        *room = ead_available_memory();
        return EAD_OK;
    }
    ead_weight_set *set = ead_weight_set_hold(model);
    const ead_status status = ead_device_room(backend, set, claims, room, err);
    ead_weight_set_release(set);
    return status;
}

size_t ead_step_bytes(const ead_backend *backend, const ead_model *model, size_t max_rows, size_t max_runs) {
    if (!backend->device)
        return ead_cpu_step_bytes(backend, model, max_rows);
    const ead_executor_size size = {
        .max_rows = max_rows,
        .max_runs = max_runs,
        .capacity = {.slots[EAD_PAGED] = ead_div_up(model->outline.context, EAD_PAGE), .places = max_runs},
    };
    return ead_device_step_bytes(backend->device, model, size);
}

ead_status ead_executor_create(const ead_model *model, const ead_backend *b, ead_executor_size size,
                               ead_executor **out, ead_error *err) {
    if (b->device)
        return ead_device_executor_create(model, b, size, out, err);
    return ead_cpu_executor_create(model, b, size, out, err);
}

size_t ead_most_pages(const ead_outline *outline, ead_capacity capacity) {
    return ead_min(capacity.slots[EAD_PAGED], ead_div_up(outline->context, EAD_PAGE));
}

ead_head_options ead_head_options_of(const ead_model *model) {
    ead_head_options head = ead_head_defaults();
    head.n_logits = model->outline.n_logits;
    head.vocab = model->info.vocab;
    head.scale = model->outline.logit_scale;
    head.cap = model->outline.logit_cap;
    return head;
}
