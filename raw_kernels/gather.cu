// Stages that blend no pixels: crop, flip, pad, nearest resize, pointwise ops, layout and dtype.
#include "gather.cuh"

// Consecutive threads take consecutive quads, so a warp's stores are contiguous whatever the width.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
gather(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    const Share share = share_of_block(blocks_per_row);
    __shared__ Row row;
    copy_to_shared(row, rows[share.row]);
    __syncthreads();
    const int across = ceil_div(row.x.length, QUAD), height = row.y.length;
    const int first = share.first_tile * THREADS + threadIdx.x, stride = blocks_per_row * THREADS;
    const int down = stride / across, right = stride % across;

    for (int group = 0; group < channel_groups(row); ++group) {
        for (int y = first / across, column = first % across; y < height;) {
            Quad quad;
            quad.y = y, quad.x = column * QUAD, quad.channel = group * GROUP;
            gather_quad(row, quad);
            finish(row, programs, quad);
            y += down, column += right;
            if (column >= across) ++y, column -= across;
        }
    }
}
