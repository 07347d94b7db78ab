// Runs a kernel's blocks one after another, with a fiber for each thread of a block.
// A warp runs as far as it can before the next one starts, so that a missing barrier shows.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum { WARP = 32, MOST = 1024, STACK = 256 << 10 };
struct Index { unsigned x; };
struct Barrier { unsigned arrived, round; };
struct Fiber { jmp_buf place; bool exists, done; Barrier *barrier; unsigned round; };

Index threadIdx, blockIdx, gridDim;
static Fiber fibers[MOST];
static Barrier block, warps[MOST / WARP];
static unsigned long long mail[MOST];
static unsigned threads;
static jmp_buf scheduler;
static void (*kernel)(long long *);
static long long *arguments;

static void pause_fiber() {
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void fiber_main() {
    for (;;) {
        kernel(arguments);
        fibers[threadIdx.x].done = true;
        pause_fiber();
    }
}

static void resume(unsigned number) {
    threadIdx.x = number;
    if (_setjmp(scheduler)) return;
    if (fibers[number].exists) _longjmp(fibers[number].place, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {};
    context.uc_stack.ss_sp = malloc(STACK);
    context.uc_stack.ss_size = STACK;
    makecontext(&context, fiber_main, 0);
    fibers[number].exists = true;
    setcontext(&context);
}

static void wait_at(Barrier *barrier, unsigned count) {
    fibers[threadIdx.x].barrier = barrier;
    fibers[threadIdx.x].round = barrier->round;
    if (++barrier->arrived == count) *barrier = {0, barrier->round + 1};
    pause_fiber();
}

void __syncthreads() { wait_at(&block, threads); }

unsigned long long exchange(unsigned long long value, int distance) {
    mail[threadIdx.x] = value;
    wait_at(&warps[threadIdx.x / WARP], WARP);
    value = mail[threadIdx.x ^ distance];
    wait_at(&warps[threadIdx.x / WARP], WARP);
    return value;
}

static bool run_warp(unsigned warp) {
    bool moved = false;
    for (unsigned number = warp * WARP; number < (warp + 1) * WARP; number++) {
        Fiber &fiber = fibers[number];
        if (fiber.done || (fiber.barrier && fiber.barrier->round == fiber.round)) continue;
        resume(number);
        moved = true;
    }
    return moved;
}

static bool run_block(bool backwards) {
    for (unsigned n = 0; n < threads; n++) fibers[n].done = false, fibers[n].barrier = nullptr;
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned n = 0, count = threads / WARP; n < count; n++)
            while (run_warp(backwards ? count - 1 - n : n)) moved = true;
    }
    for (unsigned n = 0; n < threads; n++)
        if (!fibers[n].done) return false;
    return true;
}

// Returns false if a barrier or a shuffle waits for a thread that never comes.
extern "C" bool launch(void (*entry)(long long *), long long *values, unsigned blocks,
                       unsigned count, bool waits) {
    kernel = entry, arguments = values, gridDim.x = blocks, threads = count;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        if (!waits) {
            for (threadIdx.x = count; threadIdx.x--;) entry(values);
        } else if (!run_block(blockIdx.x % 2)) {
            for (Fiber &fiber : fibers) fiber.exists = false;
            for (Barrier &warp : warps) warp.arrived = 0;
            block.arrived = 0;
            return false;
        }
    }
    return true;
}
