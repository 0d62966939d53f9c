// The arguments of the detection ops, which are built once with float for Real and once with double.
#include "basics.cuh"

// Batch, channel, y and x, in any order in memory. Strides are in bytes.
struct Tensor {
    i64 address;
    i64 stride[4];
    int size[4];
};

// A pyramid. A box goes to the last level whose least area it has, or else to the first.
struct Maps {
    Tensor level[MOST_LEVELS];
    Real scale[MOST_LEVELS], least_area[MOST_LEVELS];
    int count;
};

struct Pooling {
    PoolKind kind;
    int samples, aligned;  // along each side of a bin, or 0 for one per pixel; whether pixel centres are at halves
};

// Each pair is y, then x.
struct Convolution {
    int kernel[2], stride[2], padding[2], dilation[2];
    int groups, offset_groups;
};

ASSERT_OP_LAYOUT;

#define BY_VALUE const __grid_constant__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Real) == 4 ? 4 : 2)
#define FOR_EACH(at, count) \
    for (i64 at = (i64)blockIdx.x * THREADS + threadIdx.x; at < (count); at += (i64)gridDim.x * THREADS)

DEVICE i64 place(const Tensor& t, i64 n, i64 c, i64 y, i64 x) {
    return t.address + n * t.stride[0] + c * t.stride[1] + y * t.stride[2] + x * t.stride[3];
}

DEVICE Real value_at(i64 address) { return __ldg(reinterpret_cast<const Real*>(address)); }
DEVICE Real* real_at(i64 address) { return reinterpret_cast<Real*>(address); }

// Told that the memory is global, the compiler sends the sum off and does not wait for the old value.
DEVICE void add_at(i64 address, Real value) { atomicAdd(static_cast<Real*>(__cvta_global_to_generic(address)), value); }

DEVICE Real larger(Real a, Real b) { return fmax(a, b); }
DEVICE Real smaller(Real a, Real b) { return fmin(a, b); }
DEVICE Real within(Real value, Real lowest, Real highest) { return smaller(larger(value, lowest), highest); }
