// Crop, mirror and normalize for uint8 RGB: `gather` for rows with no border whose program treats each value alone.
#include "rgb.cuh"

DEVICE void read_quad(const Row& row, Loads loads, int y, int x, u32 (&pixels)[4]) {
    const i64 stride = row.x.step * row.x.source_stride, channel_stride = row.source_channel_stride;
    const i64 first = row.source + on_canvas(row.y, y) * row.y.source_stride + on_canvas(row.x, x) * row.x.source_stride;
    const int count = row.x.length - x;
    const bool is_inner = y > 0 && y + 1 < row.y.length;
    if (loads == Loads::WORDS && is_inner) {
        FOR_PIXELS(p) pixels[p] = p < count ? read<u32>(first + p * stride) : 0;
    } else if (loads == Loads::PACKED && is_inner && count >= QUAD) {
        u32 found[4];
        read_packed(stride > 0 ? first : first - 9, QUAD, found);
        FOR_PIXELS(p) pixels[p] = stride > 0 ? found[p] : found[QUAD - 1 - p];
    } else if ((stride == 1 || stride == -1) && count >= QUAD) {  // planes, as torch has them
        FOR_PIXELS(p) pixels[p] = 0;
        FOR_CHANNELS(c, 3) {
            u32 word[1];
            read_bytes((stride > 0 ? first : first - 3) + c * channel_stride, word);
            FOR_PIXELS(p) pixels[p] |= (word[0] >> 8 * (stride > 0 ? p : QUAD - 1 - p) & 255) << 8 * c;
        }
    } else {
        FOR_PIXELS(p) pixels[p] = p < count ? pixel_from_bytes(first + p * stride, channel_stride) : 0;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
crop_rgb(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    __shared__ Walk walk;
    __shared__ Levels levels;
    begin_walk(walk, rows, blocks_per_row);
    __syncthreads();
    const Row& row = walk.row;
    tabulate(row, programs, levels);
    __syncthreads();
    const Loads loads = loads_for(row);
    for_each_quad(walk, 0, [&](Quad& quad) {
        u32 pixels[4];
        read_quad(row, loads, quad.y, quad.x, pixels);
        FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) quad.value[c][p] = c < 3 ? levels[c % 3][pixels[p] >> 8 * c & 255] : 0.0f;
        store(row, quad);
    });
}
