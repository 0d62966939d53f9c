// What the kernels for uint8 RGB share: a pixel is one word, and a program that treats each value alone is a look-up.
#include "gather.cuh"

using Levels = float[3][256];

// The general interpreter computes the table, so the bits are the general kernels'. A barrier must follow.
DEVICE void tabulate(const Row& row, const int* __restrict__ programs, Levels& levels) {
    if (threadIdx.x >= 256 / QUAD) return;
    Quad quad = {};
    FOR_CHANNELS(c, 3) FOR_PIXELS(p) quad.value[c][p] = (float)(QUAD * threadIdx.x + p);
    run_program<true>(row, programs, quad);
    FOR_CHANNELS(c, 3) FOR_PIXELS(p) levels[c][QUAD * threadIdx.x + p] = quad.value[c][p];
}

// How a line's pixels can be loaded.
enum class Loads {
    BYTES,
    WORDS,   // RGBx: each pixel is an aligned word
    PACKED,  // RGB: four pixels are three words, at any offset
};

// Whole words reach up to 3 bytes past the pixels wanted. That is inside the image, but for its first and last lines.
DEVICE Loads loads_for(const Row& row) {
    const i64 x_stride = row.x.source_stride, y_stride = row.y.source_stride;
    if (row.source_channel_stride != 1 || (y_stride > -4 && y_stride < 4)) return Loads::BYTES;
    if (((row.source | x_stride | y_stride) & 3) == 0) return Loads::WORDS;
    return x_stride == 3 || x_stride == -3 ? Loads::PACKED : Loads::BYTES;
}

DEVICE u32 pixel_from_bytes(i64 address, i64 channel_stride) {
    return read<u8>(address) | read<u8>(address + channel_stride) << 8 | read<u8>(address + 2 * channel_stride) << 16;
}

// The first `count` of the four packed pixels at `address`. Their top bytes, and the other pixels, are anything.
DEVICE void read_packed(i64 address, int count, u32 (&pixels)[4]) {
    const int offset = (int)address & 3;
    u32 words[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) words[k] = 4 * k < offset + 3 * count ? read<u32>(address - offset + 4 * k) : 0;
#pragma unroll
    for (int k = 0; k < 3; ++k) words[k] = __funnelshift_r(words[k], words[k + 1], 8 * offset);
    pixels[0] = words[0], pixels[1] = __funnelshift_r(words[0], words[1], 24);
    pixels[2] = __funnelshift_r(words[1], words[2], 16), pixels[3] = words[2] >> 8;
}
