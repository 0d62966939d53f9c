// A block for each axis of each row, and a thread for each output index.
#include "filters.cuh"
#include "weights.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
weigh(const Row* __restrict__ rows, const Resizing* __restrict__ resizings, int* words) {
    const Row& row = rows[blockIdx.x / 2];
    const Axis& axis = blockIdx.x % 2 ? row.y : row.x;
    const Weights<int> weights = {words + resizings[blockIdx.x / 2].weights[blockIdx.x % 2], axis.length};
    Resampler resampler;
    resampler.set(row.filter, axis);
    for (int i = threadIdx.x; i < axis.length; i += THREADS) {
        const Span span = resampler.span(lowest_on_canvas(axis) + i);
        weights.firsts()[i] = span.first, weights.counts()[i] = span.count;
#pragma unroll 1
        for (int k = 0; k < span.count; ++k) weights.tap(k)[i] = resampler.weight(span, span.first + k, true);
    }
}
