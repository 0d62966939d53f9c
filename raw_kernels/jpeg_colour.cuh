// From a window's planes to RGBx words, as libjpeg upsamples and converts.
#include "jpeg.cuh"

DEVICE u32 word_at(const u8* address) { return __ldg(reinterpret_cast<const u32*>(address)); }

// Four neighbouring pixels' chroma: Cb, then Cr.
using Chroma = int[2][4];

// The chroma planes. Coordinates count from the corner of the window's MCUs.
struct ChromaPlanes {
    const u8* first;
    i64 apart;
    int pitch, last_x, last_y;  // The last are the image's edges, or the planes' where those come first.
    bool is_wide, is_tall;      // whether a sample stands for two pixels across, and down
    bool is_smooth;             // libjpeg repeats the samples of a wide plane that has only one or two columns.
};

DEVICE ChromaPlanes chroma_planes(const Jpeg& jpeg, const u8* planes) {
    const int wide = jpeg.across > jpeg.chroma_across, tall = jpeg.down > jpeg.chroma_down;
    const int across = 8 * jpeg.chroma_across, down = 8 * jpeg.chroma_down, pitch = across * jpeg.mcu_width;
    const int last_x = min(((jpeg.width - 1) >> wide) - across * jpeg.mcu_left, pitch - 1);
    const int last_y = ((jpeg.height - 1) >> tall) - down * jpeg.mcu_top;
    const i64 mcus = (i64)jpeg.mcu_width * jpeg.mcu_height;
    return {planes + 64 * mcus * first_block_of(jpeg, 1), mcus * across * down, pitch, last_x, last_y,
            wide != 0, tall != 0, !wide || jpeg.width > 4};
}

// The chroma at full size, by the triangle filter.
DEVICE void upsample(const ChromaPlanes& planes, int x, int y, Chroma& out) {
    const int row = y >> planes.is_tall;
    const u8* nearer = planes.first + (i64)row * planes.pitch;
    if (!planes.is_wide && !planes.is_tall) {
#pragma unroll
        for (int c = 0; c < 2; ++c, nearer += planes.apart) {
            const u32 word = word_at(nearer + x);
#pragma unroll
            for (int p = 0; p < 4; ++p) out[c][p] = byte_in(word, p);
        }
        return;
    }
    const int other_row = planes.is_tall && planes.is_smooth ? min(max(row + (y & 1 ? 1 : -1), 0), planes.last_y) : row;
    const u8* farther = planes.first + (i64)other_row * planes.pitch;
    if (!planes.is_wide) {
#pragma unroll
        for (int c = 0; c < 2; ++c, nearer += planes.apart, farther += planes.apart) {
            const u32 a = word_at(nearer + x), b = word_at(farther + x);
#pragma unroll
            for (int p = 0; p < 4; ++p) out[c][p] = (3 * byte_in(a, p) + byte_in(b, p) + 1 + (y & 1)) >> 2;
        }
        return;
    }
    // Cb and Cr share each word, in halves, since no sum needs more than 12 bits.
    u32 columns[4];
#pragma unroll
    for (int p = 0; p < 4; ++p) {
        const u32 at = min(max(x / 2 - 1 + p, 0), planes.last_x);
        const auto pair_at = [&](const u8* line) { return __ldg(line + at) + (__ldg(line + planes.apart + at) << 16); };
        columns[p] = 3 * pair_at(nearer) + pair_at(farther);
    }
#pragma unroll
    for (int p = 0; p < 4; ++p) {
        const u32 own = columns[1 + p / 2], other = planes.is_smooth ? columns[p & 1 ? 2 + p / 2 : p / 2] : own;
        const u32 both = (3 * own + other + (planes.is_tall ? 8 - (p & 1) : 4 + 4 * (p & 1)) * 0x10001) >> 4;
        out[0][p] = byte_in(both, 0), out[1][p] = byte_in(both, 2);
    }
}

DEVICE u32 rgb_of(int luma, int cb, int cr) {
    const int base = (luma << COLOUR_BITS) + (1 << (COLOUR_BITS - 1)), b = cb - 128, r = cr - 128;
    const u32 red = to_byte((base + CR_TO_RED * r) >> COLOUR_BITS);
    const u32 green = to_byte((base + CB_TO_GREEN * b + CR_TO_GREEN * r) >> COLOUR_BITS);
    const u32 blue = to_byte((base + CB_TO_BLUE * b) >> COLOUR_BITS);
    return red + (green << 8) + (blue << 16);
}

KERNEL jpeg_colour(const Jpeg* __restrict__ jpegs, const int* __restrict__ tile_owners, const int* statuses,
                   const u8* planes, u32* pixels) {
    __shared__ Jpeg jpeg;
    if (!begin_file(jpeg, jpegs, statuses, tile_owners[blockIdx.x])) return;
    planes += 64 * jpeg.first_block;
    const ChromaPlanes chroma = chroma_planes(jpeg, planes);
    const int left = jpeg.left - 8 * jpeg.across * jpeg.mcu_left, top = 8 * jpeg.down * jpeg.mcu_top;
    const int bottom = jpeg.bottom - top, luma_pitch = 8 * jpeg.across * jpeg.mcu_width;
    const u32 quads = jpeg.pitch / 4, first = (blockIdx.x - jpeg.first_tile) * (TILE_PIXELS / 4) + threadIdx.x;
    uint4* out = reinterpret_cast<uint4*>(pixels + jpeg.first_pixel) + first;
    const u32 down = THREADS / quads, right = THREADS % quads;  // to a thread's next four pixels
    u32 column = first % quads;
    int y = jpeg.top - top + first / quads;
#pragma unroll 1
    for (int done = 0; done < TILE_PIXELS / 4 && y < bottom; done += THREADS) {
        const int x = left + 4 * column;
        const u32 lumas = word_at(planes + ((i64)y * luma_pitch + x));
        Chroma values = {{128, 128, 128, 128}, {128, 128, 128, 128}};
        if (jpeg.components == 3) upsample(chroma, x, y, values);
        u32 rgb[4];
#pragma unroll
        for (int p = 0; p < 4; ++p) rgb[p] = rgb_of(byte_in(lumas, p), values[0][p], values[1][p]);
        out[done] = uint4{rgb[0], rgb[1], rgb[2], rgb[3]};
        y += down, column += right;
        if (column >= quads) ++y, column -= quads;
    }
}
