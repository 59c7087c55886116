/* Times devices on generated weights of real models' shapes.
 *
 *     time_device [DEVICE [SHRINK]]
 *
 * Without a device it takes each that there is. SHRINK divides the models' sizes, and is 16 for a CPU. Each
 * figure is the median of up to 50 runs after a warm-up, from the call until the ids are on the host. */
#include "base/system.h"
#include "cublas.h"
#include "executor/device/driver.h"
#include "executor/device/each_device.h"
#include "executor/device/generated.h"
#include "executor/device/pass/executor.h"
#include "support/require.h"

enum {
    MOST_RUNS = 50,
    MOST_STREAMS = 16,
    PROMPT = 512,
    DEPTH = 4096,
    PAGES = DEPTH / EAD_PAGE + MOST_STREAMS + 1
};

static const ead_rule greedy = {.top_p = 1, .repetition_penalty = 1};

typedef struct {
    ead_device *device;
    ead_device_choice choice;
    shape shape;
    size_t prompt;
    double (*measure)(void (*work)(void *context), void *context);
    double copy_rate; /* bytes read and written in a second */
    ead_head_row wants[MOST_STREAMS];
    int32_t ids[MOST_STREAMS];
} device_bench;

static int compare_seconds(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(void (*work)(void *context), void *context) {
    double seconds[MOST_RUNS];
    size_t n = 0;
    work(context);
    for (const double end = ead_seconds() + 0.5; n == 0 || (n < MOST_RUNS && ead_seconds() < end); n++) {
        const double start = ead_seconds();
        work(context);
        seconds[n] = ead_seconds() - start;
    }
    qsort(seconds, n, sizeof *seconds, compare_seconds);
    return seconds[(n - 1) / 2];
}

/* Arrays of these sizes. */
typedef struct {
    size_t sizes[4];
    ead_device_ptr at[4];
    ead_device_memory memory;
} arrays;

static void lay_out(ead_device_memory *memory, void *context) {
    arrays *a = context;
    for (size_t i = 0; i < EAD_COUNT(a->sizes); i++)
        a->at[i] = ead_device_carve(memory, a->sizes[i]);
}

static void reserve(ead_device *device, arrays *a) {
    ead_error err;
    const ead_device_need need = {"the benchmark", "shrink it", lay_out, a, 0};
    succeed(ead_device_reserve(device, need, &a->memory, &err), &err);
}

/* ---- Copying ---- */

enum { COPIES = 8 };

static void copy(void *context) {
    const arrays *a = context;
    for (size_t i = 0; i < COPIES; i++)
        ead_device_copy(a->memory.device, a->at[i % 2], a->at[1 - i % 2], a->sizes[0]);
    ead_device_finish(a->memory.device);
}

static void time_copy(device_bench *b, size_t size) {
    arrays a = {.sizes = {size, size}};
    reserve(b->device, &a);
    b->copy_rate = 2.0 * COPIES * (double)size / median_seconds(copy, &a);
    printf("copy: %.1f GB/s, read and written\n\n", 1e-9 * b->copy_rate);
    ead_device_release(&a.memory);
}

/* ---- Steps ---- */

typedef struct {
    ead_executor *executor;
    ead_plan plan;
} timed_step;

static void run_step(void *context) {
    const timed_step *s = context;
    ead_error err;
    succeed(s->executor->run(s->executor, &s->plan, &err), &err);
    REQUIRE(s->plan.ids[0] >= 0);
}

/* Streams share the pages before `position`, and each has a last one of its own. */
static double time_step(device_bench *b, ead_executor *executor, size_t streams, size_t position,
                        size_t rows) {
    static int32_t tokens[PROMPT];
    static uint32_t pages[MOST_STREAMS][PAGES];
    ead_run runs[MOST_STREAMS];
    float logprobs[MOST_STREAMS];
    for (size_t i = 0; i < PROMPT; i++)
        tokens[i] = (int32_t)(i * 7919 % b->shape.n_logits);
    for (size_t s = 0; s < streams; s++) {
        for (size_t i = 0; i < PAGES; i++)
            pages[s][i] = (uint32_t)(i + (i == position / EAD_PAGE ? s : 0));
        runs[s] = (ead_run){.tokens = tokens + s,
                            .slots = {pages[s], pages[s]},
                            .position = position,
                            .n_rows = rows,
                            .n_wanted = 1};
    }
    for (size_t s = 0; s < streams; s++)
        runs[s].state = (ead_run_state){
            .slot = (uint32_t)s, .place = (uint32_t)s, .before = position, .after = position + rows};
    const ead_plan plan = {.runs = runs,
                           .n_runs = streams,
                           .n_rows = streams * rows,
                           .wants = b->wants,
                           .n_wants = streams,
                           .ids = b->ids,
                           .logprobs = logprobs};
    return b->measure(run_step, &(timed_step){executor, plan});
}

/* In tokens a second. */
typedef struct {
    double decode, deep, streams, prefill;
} rates;

static rates time_steps(device_bench *b, ead_executor *executor) {
    return (rates){
        .decode = 1 / time_step(b, executor, 1, 0, 1),
        .deep = 1 / time_step(b, executor, 1, DEPTH, 1),
        .streams = MOST_STREAMS / time_step(b, executor, MOST_STREAMS, 0, 1),
        .prefill = (double)b->prompt / time_step(b, executor, 1, 0, b->prompt),
    };
}

/* ---- Launch parameters ---- */

static void try_values(device_bench *b, ead_executor *executor, const char *name, size_t *parameter,
                       const size_t values[4]) {
    const size_t usual = *parameter;
    for (size_t i = 0; i < 4; i++) {
        *parameter = values[i];
        const rates r = time_steps(b, executor);
        printf("%-14s %-13zu %8.1f %17s %10.1f %11.1f %9.1f\n", name, values[i], r.decode, "", r.deep,
               r.streams, r.prefill);
    }
    *parameter = usual;
}

static void sweep(device_bench *b, ead_executor *executor) {
    ead_device_tuning *t = &b->device->tuning;
    try_values(b, executor, "busy_threads", &t->busy_threads, (size_t[]){1 << 13, 1 << 15, 1 << 17, 1 << 19});
    try_values(b, executor, "busy_groups", &t->busy_groups, (size_t[]){0, 256, 2048, 8192});
    try_values(b, executor, "tiled_rows", &t->tiled_rows, (size_t[]){2, 32, 128, 2 * PROMPT});
}

/* ---- Where the time goes. Each launch is waited for, so its own cost to the host counts too. ---- */

static struct {
    const ead_driver_calls *calls;
    double seconds[EAD_KERNEL_COUNT];
    size_t launches[EAD_KERNEL_COUNT];
} profile;

static void launch_and_wait(ead_device *device, const ead_launch *launches, size_t count) {
    for (const ead_launch *l = launches; l < launches + count; l++) {
        const double start = ead_seconds();
        profile.calls->launch(device, l, 1);
        profile.calls->read(device, NULL, EAD_ABSENT_BUFFER, 0);
        profile.seconds[l->kernel] += ead_seconds() - start;
        profile.launches[l->kernel]++;
    }
}

static double print_profile(void (*work)(void *context), void *context) {
    const timed_step *step = context;
    memset(profile.seconds, 0, sizeof profile.seconds);
    memset(profile.launches, 0, sizeof profile.launches);
    work(context);
    printf("  %zu x %zu rows at %zu:", step->plan.n_runs, step->plan.runs->n_rows, step->plan.runs->position);
    for (size_t k = 0; k < EAD_KERNEL_COUNT; k++)
        if (profile.launches[k])
            printf(" %s %.0f/%zu", ead_device_kernels[k].name, 1e6 * profile.seconds[k], profile.launches[k]);
    putchar('\n');
    return 1;
}

static void profile_steps(device_bench *b, ead_executor *executor) {
    ead_driver_calls waiting = *b->device->calls;
    waiting.launch = launch_and_wait;
    profile.calls = b->device->calls;
    b->device->calls = &waiting;
    b->measure = print_profile;
    time_steps(b, executor);
    b->measure = median_seconds;
    b->device->calls = profile.calls;
}

/* ---- Models ---- */

static ead_executor *start_executor(const device_bench *b, const ead_model *model) {
    ead_executor_size size = {.max_rows = PROMPT,
                              .max_runs = MOST_STREAMS,
                              .capacity = ead_capacity_of_pages(&model->outline, PAGES)};
    size.capacity.places = ead_min(size.capacity.places, MOST_STREAMS);
    size.capacity.slots[EAD_RECURRENT] = size.capacity.places;
    ead_executor *executor;
    ead_error err;
    succeed(ead_executor_create(model, &(ead_backend){.device = b->device}, size, &executor, &err), &err);
    void *zeros = calloc(1, ead_page_bytes(&model->outline) + ead_state_bytes(&model->outline));
    REQUIRE(zeros);
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        for (uint32_t slot = 0; slot < executor->capacity.slots[kind]; slot++)
            executor->write_slot(executor, kind, slot, zeros);
    free(zeros);
    return executor;
}

/* Of a mixture's routed experts, only the chosen. */
static double bytes_of_step(const ead_weight_set *set) {
    double bytes = (double)set->weights.step_bytes;
    for (const ead_op *op = set->program.ops; op < set->program.ops + set->program.n_ops; op++)
        if (op->kind == EAD_OP_EXPERTS)
            bytes -= (double)(EAD_EXPERT_MATRICES * ead_matrix_bytes(&op->experts.experts->gate) *
                              (op->experts.routing.n_experts - op->experts.routing.n_chosen));
    return bytes;
}

static void time_model(device_bench *b, const char *name, ead_type type, bool sweeps) {
    b->shape.types = &type;
    b->shape.n_types = 1;
    ead_model *model = generate_model(&(inputs){0}, b->shape, (ead_layer_range){0});
    ead_executor *executor = start_executor(b, model);
    const rates r = time_steps(b, executor);
    const double rate = bytes_of_step(model->current->set) * r.decode;
    printf("%-22s %-5s %8.1f %8.1f %7.0f%% %10.1f %11.1f %9.1f\n", name, ead_types[type].name, r.decode,
           1e-9 * rate, 100 * rate / b->copy_rate, r.deep, r.streams, r.prefill);
    profile_steps(b, executor);
    if (sweeps)
        sweep(b, executor);
    fflush(stdout);
    executor->destroy(executor);
    free_generated(model);
}

/* ---- The head ---- */

enum { WEIGHTS, HIDDEN, LOGITS, IDS };

typedef struct {
    device_bench *bench;
    ead_device_head *head;
    arrays arrays;
    size_t rows;
} head_job;

static void read_ids(head_job *j) {
    ead_device_read(j->bench->device, j->bench->ids, j->arrays.at[IDS], j->rows * sizeof(int32_t));
}

static void fused(void *context) {
    head_job *j = context;
    ead_error err;
    succeed(ead_device_head_from_hidden(j->head, j->arrays.at[HIDDEN], EAD_BF16, j->bench->shape.hidden,
                                        j->bench->wants, j->rows,
                                        (ead_device_results){.ids = j->arrays.at[IDS]}, &err),
            &err);
    read_ids(j);
}

static void project(head_job *j) {
    const ead_device_ptr *at = j->arrays.at;
    REQUIRE(cublas_logits(at[LOGITS], at[WEIGHTS], at[HIDDEN], (int)j->rows, (int)j->bench->shape.n_logits,
                          (int)j->bench->shape.hidden));
}

static void project_alone(void *context) {
    project(context);
    read_ids(context);
}

/* The argmax is this head's, from logits. */
static void project_and_pick(void *context) {
    head_job *j = context;
    ead_error err;
    project(j);
    succeed(ead_device_head_from_logits(j->head, j->arrays.at[LOGITS], EAD_F32, j->bench->shape.n_logits,
                                        j->bench->wants, j->rows,
                                        (ead_device_results){.ids = j->arrays.at[IDS]}, &err),
            &err);
    read_ids(j);
}

static void time_head(device_bench *b) {
    const size_t vocab = b->shape.n_logits, width = b->shape.hidden, bytes = vocab * width * sizeof(uint16_t);
    const bool compared =
        b->choice.driver == EAD_DRIVER_CUDA && cublas_open(b->choice.index, b->device->stream);
    head_job j = {b, .arrays.sizes = {compared * bytes, MOST_STREAMS * width * 2, MOST_STREAMS * vocab * 4,
                                      MOST_STREAMS * 4}};
    reserve(b->device, &j.arrays);
    uint8_t *weights = malloc(bytes);
    REQUIRE(weights);
    random_row(&(inputs){0}, weights, EAD_BF16, vocab * width);
    ead_head_options options = ead_head_defaults();
    options.n_logits = vocab;
    options.hidden = width;
    options.weights = weights;
    options.type = EAD_BF16;
    ead_error err;
    succeed(ead_device_head_create(&options, b->choice.driver, b->device->stream, &j.head, &err), &err);
    ead_device_write(b->device, j.arrays.at[WEIGHTS], weights, j.arrays.sizes[WEIGHTS]);
    ead_device_write(b->device, j.arrays.at[HIDDEN], weights,
                     j.arrays.sizes[HIDDEN]); /* so row i picks id i */

    printf("\nA greedy BF16 head of %zu x %zu, in microseconds\nrows      fused  GB/s  cuBLAS + argmax  "
           "cuBLAS alone\n",
           vocab, width);
    for (j.rows = 1; j.rows <= MOST_STREAMS; j.rows *= 4) {
        const double seconds = median_seconds(fused, &j);
        REQUIRE(b->ids[j.rows - 1] == (int32_t)j.rows - 1);
        printf("%4zu %10.1f %5.0f", j.rows, 1e6 * seconds, 1e-9 * (double)bytes / seconds);
        if (compared)
            printf(" %16.1f", 1e6 * median_seconds(project_and_pick, &j));
        REQUIRE(b->ids[j.rows - 1] == (int32_t)j.rows - 1);
        if (compared)
            printf(" %13.1f\n", 1e6 * median_seconds(project_alone, &j));
        else
            puts("  no cuBLAS for this device");
    }
    ead_device_head_free(j.head);
    if (compared)
        cublas_close();
    ead_device_release(&j.arrays.memory);
    free(weights);
}

static shape shrunk(shape s, size_t by) {
    s.n_layers = ead_div_up(s.n_layers, by);
    s.hidden /= by;
    s.inner = ead_round_up(s.inner / by, EAD_BLOCK);
    s.n_heads = ead_div_up(s.n_heads, by);
    s.n_kv_heads = ead_div_up(s.n_kv_heads, by);
    s.n_logits /= by * by;
    s.context = 2 * DEPTH;
    return s;
}

/* The mixture has the widths of Qwen3.5-35B-A3B's attention and experts, and a recurrent block in every
 * layer. */
static void time_device(ead_device *device, const ead_device_choice *choice, void *given) {
    const shape llama_2 = {LLAMA, 32, 4096, 11008, 32, 32, 128, .n_logits = 32000};
    const shape llama_3 = {LLAMA, 16, 2048, 8192, 32, 8, 64, .n_logits = 128256};
    const shape mixture = {HYBRID,        8,           2048, 512, 16, 2, 256, 248320, .n_experts = 256,
                           .n_chosen = 8, .variant = 3};
    const size_t shrink = given ? strtoul(given, NULL, 10) : device->is_cpu ? 16 : 1;
    REQUIRE(shrink >= 1 && 16 % shrink == 0);
    device_bench b = {
        .device = device, .choice = *choice, .prompt = PROMPT / shrink, .measure = median_seconds};
    for (size_t i = 0; i < MOST_STREAMS; i++)
        b.wants[i] = (ead_head_row){.want = EAD_WANT_TOKEN, .rule = &greedy};
    time_copy(&b, ((size_t)512 << 20) / shrink / shrink);
    printf(
        "Tokens a second with sizes divided by %zu, and the weights that one stream reads. Under each model\n"
        "are its steps' kernels, as microseconds/launches.\n%28s   decode     GB/s  of copy   at 4,096  16 "
        "streams   prefill\n",
        shrink, "");
    b.shape = shrunk(llama_2, shrink);
    time_model(&b, "Llama 2 7B", EAD_Q4_0, true);
    b.shape = shrunk(mixture, shrink);
    time_model(&b, "Qwen3.5-like mixture", EAD_Q4_0, true);
    b.shape = shrunk(llama_3, shrink);
    time_model(&b, "Llama 3.2 1B", EAD_Q8_0, false);
    time_model(&b, "Llama 3.2 1B", EAD_BF16, false);
    time_head(&b);
}

int main(int argc, char **argv) {
    REQUIRE(argc <= 3);
    return on_each_device(argv[1], time_device, argc > 2 ? argv[2] : NULL);
}
