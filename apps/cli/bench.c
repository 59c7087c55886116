/* eadem bench: times prefill and decoding through the public interface, from submission to the last token.
 * Prompts are seeded ids, decoding is greedy, and drafts are off. */
#include <stdlib.h>

#include "cli.h"

typedef struct {
    const options *options;
    const session *session;
    int32_t *prompt;
    ead_reply **replies;
    double *rates;
    size_t serial;   /* gives each run tokens of its own after the context, so that none of them is cached */
    char digest[17]; /* of the last warm-up */

    /* Bytes for each token of the last run, between rank 0 of a split and the others. */
    double sent, received;
} bench;

typedef struct {
    size_t streams, n_prompt, n_reply; /* n_prompt: after the context */
} phase;

static ead_status submit(bench *b, phase p, size_t stream, ead_error *err) {
    const size_t depth = b->options->depth, vocab = b->session->info.vocab;
    uint64_t state = stream;
    for (size_t i = 0; i < depth + p.n_prompt; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        b->prompt[i] = (int32_t)(((state >> 33) + (i < depth ? 0 : b->serial)) % vocab);
    }
    ead_request request = ead_request_defaults();
    request.prompt = b->prompt;
    request.n_prompt = depth + p.n_prompt;
    request.settings.rule.temperature = 0;
    request.settings.max_tokens = p.n_reply;
    request.settings.ignore_eos = true;
    request.adapter = b->options->request.adapter;
    request.draft = false;
    request.cache_prompt = depth > 0;
    return ead_submit(b->session->engine, &request, &b->replies[stream], err);
}

static ead_status run_once(bench *b, phase p, double *seconds, ead_error *err) {
    ead_status status = EAD_OK;
    size_t submitted = 0;
    b->serial++;
    const ead_engine_info before = ead_engine_get_info(b->session->engine);
    const double start = now_seconds();
    while (submitted < p.streams && (status = submit(b, p, submitted, err)) == EAD_OK)
        submitted++;
    for (size_t i = 0; status == EAD_OK && i < submitted; i++) {
        while (!ead_reply_wait(b->replies[i], -1))
            ;
        ead_choice choice;
        status = ead_reply_read(b->replies[i], 0, &choice, err);
        if (b->serial == 1)
            ead_digest(choice.ids, choice.n_ids, b->digest);
    }
    *seconds = now_seconds() - start;
    const ead_engine_info after = ead_engine_get_info(b->session->engine);
    const double rows = (double)(after.rows - before.rows);
    b->sent = (double)(after.bytes_sent - before.bytes_sent) / rows;
    b->received = (double)(after.bytes_received - before.bytes_received) / rows;
    for (size_t i = 0; i < submitted; i++)
        ead_reply_free(b->replies[i]);
    return status;
}

static int compare_rates(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median rate in tokens a second. The warm-up also computes the context. */
static ead_status time_phase(bench *b, phase p, size_t tokens, double *rate, ead_error *err) {
    const size_t repeat = b->options->repeat;
    double seconds;
    b->serial = 0;
    ead_status status = tokens ? run_once(b, p, &seconds, err) : EAD_OK;
    for (size_t i = 0; status == EAD_OK && i < repeat; i++) {
        status = tokens ? run_once(b, p, &seconds, err) : EAD_OK;
        b->rates[i] = tokens ? (double)tokens / seconds : 0;
    }
    qsort(b->rates, repeat, sizeof *b->rates, compare_rates);
    *rate = (b->rates[repeat / 2] + b->rates[(repeat - 1) / 2]) / 2;
    return status;
}

static void print_results(const bench *b, double prefill, double decode) {
    const options *o = b->options;
    const ead_model_info *m = &b->session->info;
    const ead_engine_info e = ead_engine_get_info(b->session->engine);
    const double gmacs = 1e-9 * prefill * (double)(m->layer_parameters - m->skipped_parameters);
    const double gbps = 1e-9 * decode / (double)o->streams * (double)m->step_bytes;
    if (o->json) {
        printf(
            "{\"prefill_tps\": %.2f, \"decode_tps\": %.2f, \"prefill_gmacs\": %.1f, \"decode_gbps\": %.2f, "
            "\"prefill\": %zu, \"decode\": %zu, \"depth\": %zu, \"streams\": %zu, \"isa\": \"%s\", "
            "\"threads\": %zu, \"sent_bytes\": %.1f, \"received_bytes\": %.1f, \"digest\": \"%s\"}\n",
            prefill, decode, gmacs, gbps, o->prefill, o->decode, o->depth, o->streams, e.isa, e.threads,
            b->sent, b->received, b->digest);
        return;
    }
    printf("%s, %s; %s, %zu threads; depth %zu\n", m->architecture, m->weight_types, e.isa, e.threads,
           o->depth);
    if (o->prefill)
        printf("prefill %5zu       %9.1f tokens/s  %6.1f GMAC/s in the layers' weights\n", o->prefill,
               prefill, gmacs);
    if (o->decode)
        printf("decode  %5zu x %-3zu %9.1f tokens/s  %6.1f GB/s of weights\n", o->decode, o->streams, decode,
               gbps);
    if (e.bytes_sent)
        printf("links   %.1f bytes a token to rank 1, and %.1f back\n", b->sent, b->received);
    printf("digest  %s\n", b->digest);
}

static int check_fit(const options *o, const session *s) {
    const ead_engine_info e = ead_engine_get_info(s->engine);
    const size_t longest = o->depth + (o->prefill > o->decode ? o->prefill : o->decode);
    if (!(s->info.tasks >> EAD_GENERATE & 1))
        return refuse("the model does not generate, so there is nothing to time");
    if (longest > e.context)
        return refuse("the depth and the phase come to %zu tokens, but the context holds %zu", longest,
                      e.context);
    if (o->streams > o->engine.parallel)
        return refuse("--streams is above --parallel, which is %zu", o->engine.parallel);
    const size_t positions = (o->depth + o->decode + 63) / 64 * 64; /* the cache comes in pages */
    const size_t window = (s->info.window + e.chunk + 63) / 64 * 64 + 64;
    const size_t passed = positions > window ? positions - window : 0;
    const double each = (double)positions * (double)s->info.cache_bytes_per_token -
                        (double)passed * (double)s->info.window_bytes_per_token + (double)s->info.state_bytes;
    const double needed = (double)o->streams * each;
    if (needed > (double)e.cache_bytes)
        return refuse("these streams need %.0f MiB of cache; raise --cache-mb", needed / (1 << 20) + 0.5);
    return EXIT_SUCCESS;
}

static int measure(const options *o, const session *s) {
    bench b = {
        .options = o,
        .session = s,
        .prompt = calloc(o->depth + o->prefill + 1, sizeof *b.prompt),
        .replies = calloc(o->streams, sizeof *b.replies),
        .rates = calloc(o->repeat, sizeof *b.rates),
    };
    int result = b.prompt && b.replies && b.rates ? EXIT_SUCCESS : out_of_memory();
    if (b.prompt && b.replies && b.rates) {
        ead_error err;
        double prefill, decode = 0;
        ead_status status = time_phase(&b, (phase){1, o->prefill, 1}, o->prefill, &prefill, &err);
        if (status == EAD_OK)
            status = time_phase(&b, (phase){o->streams, 1, o->decode}, o->streams * o->decode, &decode, &err);
        if ((result = report(status, &err)) == EXIT_SUCCESS)
            print_results(&b, prefill, decode);
    }
    free(b.prompt);
    free((void *)b.replies);
    free(b.rates);
    return result;
}

int bench_command(const options *o) {
    if (o->prefill == 0 && o->decode == 0)
        return refuse("--prefill and --decode are both 0, so there is nothing to time");
    session s;
    int status = open_session(o, WITH_ENGINE, &s);
    if (status == EXIT_SUCCESS)
        status = check_fit(o, &s);
    if (status == EXIT_SUCCESS)
        status = measure(o, &s);
    close_session(&s);
    return status;
}
