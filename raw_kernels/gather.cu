// Stages that blend no pixels: crop, flip, pad, nearest resize, pointwise ops, layout and dtype.
#include "gather.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, ALL_OPS ? 3 : 4)
gather(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    const Share share = share_of_block(blocks_per_row);
    __shared__ Row row;
    copy_to_shared(row, rows[share.row]);
    __syncthreads();
    for_each_quad(row, share.first_tile, blocks_per_row, [&](Quad& quad) {
        gather_quad(row, quad);
        finish(row, programs, quad);
    });
}
