#include "metrics.h"

#include <inttypes.h>

#include "base/buffer.h"

static const double bounds[N_BUCKETS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                         1,     2.5,    5,     10,   25,    60,   150, 600};

void observe(histogram *h, double seconds) {
    size_t bucket = 0;
    while (bucket < N_BUCKETS && seconds > bounds[bucket])
        bucket++;
    h->counts[bucket]++;
    h->microseconds += (uint64_t)(1e6 * seconds);
}

static void declare(ead_buffer *out, const char *type, const char *name, const char *help) {
    ead_buffer_printf(out, "# HELP eadem_%s %s.\n# TYPE eadem_%s %s\n", name, help, name, type);
}

static void write_number(ead_buffer *out, const char *type, const char *name, uint64_t value,
                         const char *help) {
    declare(out, type, name, help);
    ead_buffer_printf(out, "eadem_%s %" PRIu64 "\n", name, value);
}

static void write_histogram(ead_buffer *out, const char *name, const histogram *h, const char *help) {
    declare(out, "histogram", name, help);
    uint64_t count = 0;
    for (size_t i = 0; i < N_BUCKETS; i++)
        ead_buffer_printf(out, "eadem_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds[i],
                          count += h->counts[i]);
    ead_buffer_printf(out, "eadem_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count += h->counts[N_BUCKETS]);
    ead_buffer_printf(out, "eadem_%s_sum %.6f\neadem_%s_count %" PRIu64 "\n", name,
                      1e-6 * (double)h->microseconds, name, count);
}

char *metrics_page(const metrics *m, const ead_engine_info *e, size_t connections) {
    ead_buffer page = {0}, *out = &page;
    declare(out, "counter", "responses_total", "Responses by HTTP status, or 499 where the client left");
    for (size_t status = 0; status < N_STATUSES; status++)
        if (m->responses[status] || status == 200)
            ead_buffer_printf(out, "eadem_responses_total{code=\"%zu\"} %" PRIu64 "\n", status,
                              (uint64_t)m->responses[status]);
    write_number(out, "counter", "prompt_tokens_total", m->prompt_tokens,
                 "Prompt tokens of finished requests");
    write_number(out, "counter", "cached_tokens_total", m->cached_tokens,
                 "Those that were found in the cache");
    write_number(out, "counter", "generated_tokens_total", e->generated, "Tokens drawn");
    write_number(out, "counter", "drafted_tokens_total", e->drafted, "Tokens guessed ahead");
    write_number(out, "counter", "accepted_tokens_total", e->accepted, "Guesses that were right");
    write_number(out, "counter", "steps_total", e->steps, "Passes through the model");
    write_number(out, "counter", "rows_total", e->rows, "Positions computed in those passes");
    write_number(out, "counter", "preemptions_total", e->preempted, "Choices paused for lack of cache");
    write_number(out, "gauge", "running_choices", e->running, "Choices in the batch");
    write_number(out, "gauge", "waiting_choices", e->waiting, "Choices in the queue");
    write_number(out, "gauge", "connections", connections, "Open connections");
    write_histogram(out, "first_token_seconds", &m->first_token,
                    "From a request's arrival to a choice's first token");
    write_histogram(out, "next_token_seconds", &m->next_token, "A choice's mean time between tokens");
    write_histogram(out, "request_seconds", &m->request, "From a request's arrival to its last token");
    if (page.failed)
        ead_buffer_free(&page);
    return page.data;
}
