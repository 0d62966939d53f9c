// CUDA's execution model on one CPU thread. Each thread of a block is a fiber that runs until it reaches a barrier or
// a warp operation, so a missing barrier shows as a wrong result in one of the two thread orders.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <utility>
#include <ucontext.h>

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static  // AddressSanitizer puts no red zones around variables in named sections.
#else
#define __shared__ static __attribute__((section("shared_memory")))
#endif
extern "C" char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern "C" char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int MAX_THREADS = 1024, STACK = 1 << 17;
enum State { READY, AT_BARRIER, AT_WARP, DONE };
struct Read { const void* at; size_t size; uint64_t value; };
struct Fiber { State state; int barrier; unsigned mask; uint64_t offered, seen[32]; Read constant; };
struct Region { uint64_t start, end, was_read; };

static Fiber fibers[MAX_THREADS];
alignas(64) static char stacks[MAX_THREADS][STACK];
static std::function<void()> body;
static Region *regions, *regions_end, *last_region;
static char fault[200];

static void fiber_main();

#ifdef __x86_64__
// swapcontext makes a system call each time, which is fifty times slower than this.
static void *contexts[MAX_THREADS], *scheduler;
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* load);
asm(".text\nswitch_stack: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
static void prepare(int t) {
    void** top = reinterpret_cast<void**>(stacks[t] + STACK);
    top[-2] = reinterpret_cast<void*>(fiber_main);
    contexts[t] = top - 8;
}
static void resume(int t) { switch_stack(&scheduler, contexts[t]); }
static void suspend() { switch_stack(&contexts[threadIdx.x], scheduler); }
#else
static ucontext_t contexts[MAX_THREADS], scheduler;
static void prepare(int t) {
    getcontext(&contexts[t]);
    contexts[t].uc_stack = {stacks[t], 0, STACK};
    makecontext(&contexts[t], fiber_main, 0);
}
static void resume(int t) { swapcontext(&scheduler, &contexts[t]); }
static void suspend() { swapcontext(&contexts[threadIdx.x], &scheduler); }
#endif

static Fiber& wait(State state) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state;
    suspend();
    return fiber;
}

// __ldg is only for memory that the launch does not write. Each thread's last such read is held to that.
static void fiber_main() {
    Read& constant = fibers[threadIdx.x].constant = {};
    body();
    if (constant.at && memcmp(constant.at, &constant.value, constant.size)) {
        snprintf(fault, sizeof fault, "block %u thread %u read by __ldg what the launch writes", blockIdx.x, threadIdx.x);
    }
    wait(DONE);
}

static bool release_warps(int threads) {
    bool released = false;
    for (int t = 0; t < threads; ++t) {
        if (fibers[t].state != AT_WARP) continue;
        Fiber* warp = fibers + t / 32 * 32;
        const unsigned mask = fibers[t].mask;
        bool complete = true;
        for (int k = 0; k < 32; ++k) complete &= !(mask >> k & 1) || (warp[k].state == AT_WARP && warp[k].mask == mask);
        for (int k = 0; k < 32 && complete; ++k) {
            if (!(mask >> k & 1)) continue;
            for (int other = 0; other < 32; ++other) warp[k].seen[other] = warp[other].offered;
            warp[k].state = READY, released = true;
        }
    }
    return released;
}

static void run_block(int threads, bool reverse) {
    if (+__start_shared_memory) memset(__start_shared_memory, 0xCB, __stop_shared_memory - __start_shared_memory);
    for (int t = 0; t < threads; ++t) prepare(t), fibers[t].state = READY;
    for (;;) {
        for (int k = 0; k < threads; ++k) {
            threadIdx.x = reverse ? threads - 1 - k : k;
            if (fibers[threadIdx.x].state == READY) resume(threadIdx.x);
            if (fault[0]) return;
        }
        if (release_warps(threads)) continue;
        if (std::all_of(fibers, fibers + threads, [](Fiber& f) { return f.state == DONE; })) return;
        const int barrier = fibers[0].barrier;
        if (!std::all_of(fibers, fibers + threads, [&](Fiber& f) { return f.state == AT_BARRIER && f.barrier == barrier; })) {
            snprintf(fault, sizeof fault, "the threads of block %u do not all reach the same barrier", blockIdx.x);
            return;
        }
        for (int t = 0; t < threads; ++t) fibers[t].state = READY;
    }
}

static void check_read(uint64_t address, size_t size) {
    if (!last_region || address < last_region->start || address + size > last_region->end) {
        Region* found = std::upper_bound(regions, regions_end, address, [](uint64_t a, Region& r) { return a < r.end; });
        if (found == regions_end || address < found->start || address + size > found->end) {
            snprintf(fault, sizeof fault, "block %u thread %u read outside every allocation", blockIdx.x, threadIdx.x);
            wait(DONE);
        }
        last_region = found, found->was_read = 1;
    }
    if (address % size) snprintf(fault, sizeof fault, "a misaligned read of %zu bytes", size);
}

template <typename To, typename From>
To bits(From value) {
    To result{};
    memcpy(&result, &value, std::min(sizeof result, sizeof value));
    return result;
}

template <typename T>
Fiber& exchange(unsigned mask, T value) {
    fibers[threadIdx.x].mask = mask, fibers[threadIdx.x].offered = bits<uint64_t>(value);
    return wait(AT_WARP);
}

template <typename... Parameters, size_t... I>
void set_body(void (*kernel)(Parameters...), void** arguments, const int* sizes, int count, std::index_sequence<I...>) {
    if (count != sizeof...(I) || ((sizes[I] != sizeof(Parameters)) || ...)) {
        snprintf(fault, sizeof fault, "the arguments' count or widths differ from the kernel's parameters");
    }
    body = [=] { kernel(*static_cast<Parameters*>(arguments[I])...); };
}

template <typename... Parameters>
const char* launch(void (*kernel)(Parameters...), int blocks, int threads, int reverse, void** arguments,
                   const int* sizes, int count, Region* live, int live_count) {
    fault[0] = 0, regions = live, regions_end = live + live_count, last_region = nullptr;
    set_body(kernel, arguments, sizes, count, std::index_sequence_for<Parameters...>());
    gridDim = {(unsigned)blocks, 1, 1}, blockDim = {(unsigned)threads, 1, 1};
    for (int k = 0; k < blocks && !fault[0]; ++k) {
        blockIdx.x = reverse ? blocks - 1 - k : k;
        run_block(threads, reverse);
    }
    return fault;
}

}  // namespace emulator

#define EXPORT_KERNEL(name)                                                                                       \
    extern "C" const char* launch_##name(int blocks, int threads, int reverse, void** arguments, const int* sizes, \
                                         int count, emulator::Region* live, int live_count) {                     \
        return emulator::launch(name, blocks, threads, reverse, arguments, sizes, count, live, live_count);       \
    }

#define __syncthreads() (emulator::fibers[threadIdx.x].barrier = __LINE__, (void)emulator::wait(emulator::AT_BARRIER))

template <typename T> T __shfl_sync(unsigned mask, T value, int lane) {
    return emulator::bits<T>(emulator::exchange(mask, value).seen[lane & 31]);
}
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}
template <typename T> T __shfl_down_sync(unsigned mask, T value, int distance) {
    const int lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane);
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, int distance) {
    const int lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
    const emulator::Fiber& fiber = emulator::exchange(mask, vote);
    unsigned votes = 0;
    for (int k = 0; k < 32; ++k) votes |= (unsigned)((mask >> k & 1) && fiber.seen[k]) << k;
    return votes;
}

inline void __syncwarp() { emulator::exchange(~0u, 0); }

inline void* __cvta_global_to_generic(size_t address) { return reinterpret_cast<void*>(address); }
template <typename T> T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }
template <typename T> T atomicOr(T* at, T value) { return std::exchange(*at, *at | value); }
template <typename T> T atomicMin(T* at, T value) { return std::exchange(*at, std::min(*at, value)); }
template <typename T> T atomicMax(T* at, T value) { return std::exchange(*at, std::max(*at, value)); }

inline void __threadfence() {}  // Blocks run one after another.

struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
inline void __stwb(float4* at, float4 value) { *at = value; }

template <typename T> T __ldca(const T* at) {
    emulator::check_read(reinterpret_cast<uint64_t>(at), sizeof(T));
    return *at;
}

template <typename T> T __ldg(const T* at) {
    const T value = __ldca(at);
    emulator::fibers[threadIdx.x].constant = {at, std::min<size_t>(sizeof(T), 8), emulator::bits<uint64_t>(value)};
    return value;
}

using std::ceil, std::exp, std::fabs, std::floor, std::fma, std::fmax, std::fmin, std::round, std::sqrt, std::trunc;
using std::max, std::min;
inline int __popc(unsigned v) { return __builtin_popcount(v); }
inline int __ffs(unsigned v) { return __builtin_ffs(v); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return ((uint64_t)high << 32 | low) << by % 32 >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return ((uint64_t)high << 32 | low) >> by % 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned result = 0;
    for (int k = 0; k < 4; ++k) result |= (((uint64_t)high << 32 | low) >> 8 * (selector >> 4 * k & 7) & 255) << 8 * k;
    return result;
}
using __half = _Float16;
inline int __float_as_int(float v) { return emulator::bits<int>(v); }
inline unsigned __float_as_uint(float v) { return emulator::bits<unsigned>(v); }
inline float __int_as_float(int v) { return emulator::bits<float>(v); }
inline float __uint_as_float(unsigned v) { return emulator::bits<float>(v); }
inline long long __double_as_longlong(double v) { return emulator::bits<long long>(v); }
inline __half __ushort_as_half(unsigned short v) { return emulator::bits<__half>(v); }
inline unsigned short __half_as_ushort(__half v) { return emulator::bits<unsigned short>(v); }
inline __half __float2half_rn(float v) { return (__half)v; }
inline float __half2float(__half v) { return (float)v; }
#define sinpi(x) sin((x) * M_PI)
#define cospi(x) cos((x) * M_PI)
