// From a window's planes to RGBx words, as libjpeg upsamples and converts.
#include "jpeg.cuh"

DEVICE u32 word_at(const u8* address) { return __ldg(reinterpret_cast<const u32*>(address)); }

DEVICE int rounded(int sum) { return (sum + (1 << (COLOUR_BITS - 1))) >> COLOUR_BITS; }

// Four neighbouring chroma samples at full size, by the triangle filter. (x, y) is in the whole image.
DEVICE void upsample(const Jpeg& jpeg, const u8* plane, int x, int y, int (&out)[4]) {
    const int wide = jpeg.across > jpeg.chroma_across, tall = jpeg.down > jpeg.chroma_down;
    const int pitch = 8 * jpeg.chroma_across * jpeg.mcu_width;
    const int left = 8 * jpeg.chroma_across * jpeg.mcu_left, top = 8 * jpeg.chroma_down * jpeg.mcu_top;
    const int last_x = (jpeg.width - 1) >> wide, last_y = (jpeg.height - 1) >> tall;
    const u8* nearer = plane + (i64)((y >> tall) - top) * pitch;
    const u8* farther = tall ? plane + (i64)(min(max(y / 2 + (y & 1 ? 1 : -1), 0), last_y) - top) * pitch : nearer;
    if (!wide) {
        const u32 a = word_at(nearer + (x - left)), b = tall ? word_at(farther + (x - left)) : a;
#pragma unroll
        for (int p = 0; p < 4; ++p) out[p] = (3 * (a >> 8 * p & 255) + (b >> 8 * p & 255) + 1 + (y & 1)) >> 2;
        return;
    }
    const bool is_smooth = last_x >= 2;  // libjpeg repeats the samples of a narrower plane.
    int columns[4];
#pragma unroll
    for (int p = 0; p < 4; ++p) {
        const int at = min(max(min(x / 2 - 1 + p, last_x) - left, 0), pitch - 1);
        columns[p] = 3 * __ldg(nearer + at) + __ldg((is_smooth ? farther : nearer) + at);
    }
#pragma unroll
    for (int p = 0; p < 4; ++p) {
        const int own = columns[1 + p / 2], other = is_smooth ? columns[p & 1 ? 2 + p / 2 : p / 2] : own;
        out[p] = (3 * own + other + (tall ? 8 - (p & 1) : 4 + 4 * (p & 1))) >> 4;
    }
}

KERNEL jpeg_colour(const Jpeg* __restrict__ jpegs, const int* __restrict__ tile_owners, const int* statuses,
                   const u8* planes, u32* pixels) {
    __shared__ Jpeg jpeg;
    if (!begin_file(jpeg, jpegs, statuses, tile_owners[blockIdx.x])) return;
    const int quads = jpeg.pitch / 4, first = (blockIdx.x - jpeg.first_tile) * (TILE_PIXELS / 4);
    const i64 plane_bytes = 64ll * jpeg.mcu_width * jpeg.mcu_height;  // for each block of an MCU
    planes += 64 * jpeg.first_block;
#pragma unroll 1
    for (int quad = first + threadIdx.x; quad < first + TILE_PIXELS / 4; quad += THREADS) {
        const int y = jpeg.top + quad / quads, x = jpeg.left + quad % quads * 4;
        if (y >= jpeg.bottom) return;
        const i64 line = (i64)(y - 8 * jpeg.down * jpeg.mcu_top) * jpeg.mcu_width;
        const u32 lumas = word_at(planes + ((line - jpeg.mcu_left) * 8 * jpeg.across + x));
        int blue[4] = {128, 128, 128, 128}, red[4] = {128, 128, 128, 128};
        if (jpeg.components == 3) {
            upsample(jpeg, planes + first_block_of(jpeg, 1) * plane_bytes, x, y, blue);
            upsample(jpeg, planes + first_block_of(jpeg, 2) * plane_bytes, x, y, red);
        }
        u32 rgb[4];
#pragma unroll
        for (int p = 0; p < 4; ++p) {
            const int luma = lumas >> 8 * p & 255, b = blue[p] - 128, r = red[p] - 128;
            rgb[p] = to_byte(luma + rounded(CR_TO_RED * r)) |
                     to_byte(luma + rounded(CB_TO_GREEN * b + CR_TO_GREEN * r)) << 8 |
                     to_byte(luma + rounded(CB_TO_BLUE * b)) << 16;
        }
        *reinterpret_cast<uint4*>(pixels + jpeg.first_pixel + 4ll * quad) = uint4{rgb[0], rgb[1], rgb[2], rgb[3]};
    }
}
