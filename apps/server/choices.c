#include "choices.h"

#include <inttypes.h>

#include "base/reply_json.h"
#include "records.h"

const char *finish_json(ead_finish finish) {
    static const char *const reasons[] = {[EAD_RUNNING] = "null",
                                          [EAD_STOPPED] = "\"stop\"",
                                          [EAD_LENGTH] = "\"length\"",
                                          [EAD_CANCELLED] = "\"abort\""};
    assert(finish != EAD_FAILED);
    return reasons[finish];
}

void open_choices(ead_buffer *out, const job *j) {
    ead_buffer_printf(out, ",\"created\":%" PRId64, j->created);
    write_string(out, ",\"model\":", model_name(j->x));
    ead_buffer_printf(out, ",\"system_fingerprint\":\"%s\",\"seed\":%" PRIu64 ",\"choices\":[",
                      system_fingerprint_of(ead_reply_fingerprint(j->prompts->reply)).text,
                      seed_of(j->prompts));
}

void write_choice_extras(ead_buffer *out, const job *j, size_t i) {
    const order *o = &j->order;
    ead_reply *reply = j->prompts[i / o->request.n].reply;
    if (o->request.routed_experts) {
        ead_buffer_add_text(out, ",\"routed_experts\":");
        ead_routes_write(out, ead_reply_routes(reply, i % o->request.n), o->routes_start);
    }
    if (o->request.sampling_mask) {
        ead_buffer_add_text(out, ",\"sampling_mask\":");
        ead_sampling_mask_write(out, ead_reply_sampling_mask(reply, i % o->request.n));
    }
    if (o->return_record) {
        ead_buffer_add_text(out, ",\"record\":");
        write_record(out, j, i);
    }
}

void write_usage(ead_buffer *out, const job *j) {
    const usage *u = &j->usage;
    write_value(out, ",\"usage\":",
                json_pack("{s:I, s:I, s:I, s:{s:I}, s:{s:I, s:I, s:I}}", "prompt_tokens",
                          (json_int_t)u->prompt, "completion_tokens", (json_int_t)u->generated,
                          "total_tokens", (json_int_t)u->prompt + (json_int_t)u->generated,
                          "prompt_tokens_details", "cached_tokens", (json_int_t)u->cached,
                          "completion_tokens_details", "reasoning_tokens", (json_int_t)u->reasoning,
                          "accepted_prediction_tokens", (json_int_t)u->accepted, "rejected_prediction_tokens",
                          (json_int_t)(u->drafted - u->accepted)));
}

void write_failure_event(ead_buffer *out, job *j) {
    write_value(out, "data: ", error_json(j->x));
    ead_buffer_add_text(out, "\n\n" LAST_EVENT);
}

void write_ping_comment(ead_buffer *out, job *j) {
    (void)j;
    ead_buffer_add_text(out, ": ping\n\n");
}
