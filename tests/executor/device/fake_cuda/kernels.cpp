/* Runs the kernels' CUDA dialect on the CPU. A work-group's threads take turns from barrier to barrier,
 * upwards in one group and downwards in the next, so that a missing barrier changes a result. */
#include <csetjmp>
#include <tuple>
#include <ucontext.h>

#include "kernels.h"

#define __CUDACC__
#include "kernels.cl"

namespace {

template <typename T> T parameter(const uint64_t *word) {
    T value;
    memcpy(&value, word, sizeof value);
    return value;
}

template <> uint8_t *parameter(const uint64_t *word) {
    if (*word && !(*word & DEVICE_BIT))
        broken_rule("a kernel was given a host pointer");
    return reinterpret_cast<uint8_t *>(*word & ~DEVICE_BIT);
}

template <typename... P, size_t... I>
void call_with(void (*kernel)(P...), const uint64_t *words, std::index_sequence<I...>) {
    kernel(parameter<P>(words + I)...);
}

template <size_t n_buffers, typename... P> constexpr size_t args_size(void (*)(P...)) {
    static_assert(sizeof...(P) == 2 * n_buffers + 1, "arguments.h miscounts a kernel's buffers");
    return sizeof(std::tuple_element_t<2 * n_buffers, std::tuple<P...>>);
}

#define DESCRIBE(name, threads, buffers)                \
    {#name, threads, buffers, args_size<buffers>(name), \
     [](const uint64_t *words) { call_with(name, words, std::make_index_sequence<2 * (buffers) + 1>()); }},
const fake_kernel kernels[] = {EAD_DEVICE_KERNELS(DESCRIBE)};

struct fiber {
    jmp_buf place;
    bool started, finished;
    alignas(16) char stack[1 << 16];
} fibers[EAD_GROUP];

jmp_buf scheduler;
const fake_kernel *running;
const uint64_t *running_words;

void live() {
    for (;;) {
        running->call(running_words);
        fibers[threadIdx.x].finished = true;
        __syncthreads();
    }
}

__attribute__((noinline)) void resume(fiber &f) {
    if (_setjmp(scheduler))
        return;
    if (f.started)
        _longjmp(f.place, 1);
    f.started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {f.stack, 0, sizeof f.stack};
    makecontext(&context, live, 0);
    setcontext(&context);
}

} // namespace

__attribute__((noinline)) static void __syncthreads() {
    if (!_setjmp(fibers[threadIdx.x].place))
        _longjmp(scheduler, 1);
}

const fake_kernel *find_kernel(const char *name) {
    for (const fake_kernel &kernel : kernels)
        if (strcmp(kernel.name, name) == 0)
            return &kernel;
    return nullptr;
}

void run_kernel(const fake_kernel *kernel, unsigned groups, const uint64_t *words) {
    static bool downwards;
    running = kernel;
    running_words = words;
    for (blockIdx.x = groups; blockIdx.x-- > 0; downwards = !downwards) {
        for (unsigned finished = 0; finished < kernel->threads;) {
            for (unsigned i = 0; i < kernel->threads; i++) {
                threadIdx.x = downwards ? kernel->threads - 1 - i : i;
                fibers[threadIdx.x].finished = false;
                resume(fibers[threadIdx.x]);
                finished += fibers[threadIdx.x].finished;
            }
            if (finished % kernel->threads)
                broken_rule("only some threads reached a barrier");
        }
    }
}
