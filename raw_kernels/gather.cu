// Stages that blend no pixels: crop, flip, pad, nearest resize, pointwise ops, layout and dtype.
#define MAY_WRITE_IN_PLACE
#include "gather.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
gather(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    __shared__ Walk walk;
    begin_walk(walk, rows, blocks_per_row);
    __syncthreads();
    const Row& row = walk.row;
    for_each_quad(walk, [&](Quad& quad) {
        if (!gather_neighbours(row, quad)) gather_quad(row, quad);
        finish(row, programs, quad);
    });
}
