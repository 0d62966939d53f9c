// Loading a quad in which each output pixel is one source pixel.
#include "pointwise.cuh"

template <typename Load>
DEVICE void gather_with(const Row& row, Quad& quad, Load load) {
    const int y = source_at(row, row.y, quad.y), channels = row.source_channels - quad.channel;
    const i64 line = row.source + y * row.y.source_stride + quad.channel * row.source_channel_stride;
    int columns[QUAD];  // All indices come first, so that the loads are in flight together.
    FOR_PIXELS(p) columns[p] = y == OUTSIDE ? OUTSIDE : source_at(row, row.x, quad.x + p);
    FOR_PIXELS(p) {
        const int x = columns[p];
        const i64 pixel = line + x * row.x.source_stride;
        FOR_CHANNELS(c, GROUP) {
            quad.value[c][p] = x != OUTSIDE && c < channels ? load(pixel + c * row.source_channel_stride) : 0.0f;
        }
    }
}

// WORDS * 4 bytes from any address, as whole words where they can be, and with no byte read outside them.
template <int WORDS>
DEVICE void read_bytes(i64 address, u32 (&words)[WORDS]) {
    const int offset = (int)address & 3;
    const i64 aligned = address - offset;
    u32 ends = 0;  // the bytes before the first whole word, and in the gaps that they leave, those after the last
    if (offset == 0) {
        ends = read<u32>(aligned);
    } else {
#pragma unroll
        for (int k = 0; k < 4; ++k) ends |= (u32)read<u8>(aligned + k + (k < offset ? 4 * WORDS : 0)) << 8 * k;
    }
    u32 low = ends;
#pragma unroll
    for (int k = 0; k < WORDS; ++k) {
        const u32 high = k + 1 < WORDS ? read<u32>(aligned + 4 * (k + 1)) : ends;
        words[k] = (u32)(((u64)high << 32 | low) >> 8 * offset);
        low = high;
    }
}

// The usual crop and flip, of uint8 planes or RGB, in which the quad's pixels are neighbours. False if it is not that.
DEVICE bool gather_neighbours(const Row& row, Quad& quad) {
    const Axis& x = row.x;
    if (row.source_element != Element::UINT8) return false;
    const int first = on_canvas(x, quad.x), last = on_canvas(x, quad.x + QUAD - 1);
    if (x.size != x.resized || quad.x + QUAD > x.length) return false;
    if (min(first, last) < x.low || max(first, last) >= x.high) return false;
    const int y = source_at(row, row.y, quad.y), channels = row.source_channels - quad.channel;
    const i64 stride = x.source_stride, channel_stride = row.source_channel_stride;
    const bool is_rgb = (stride == 3 || stride == -3) && channel_stride == 1 && channels == 3;
    const bool is_reversed = (x.step < 0) != (stride < 0);
    if (y == OUTSIDE || !(is_rgb || stride == 1 || stride == -1)) return false;

    const i64 line = row.source + y * row.y.source_stride + quad.channel * channel_stride;
    const i64 lowest = line + (is_reversed ? last : first) * stride;
    u32 planes[GROUP] = {};  // a byte for each pixel
    if (is_rgb) {
        u32 words[3];
        read_bytes(lowest, words);
        FOR_CHANNELS(c, 3) FOR_PIXELS(p) planes[c] |= (words[(3 * p + c) / 4] >> (3 * p + c) % 4 * 8 & 255) << 8 * p;
    } else {
        FOR_CHANNELS(c, channels) {
            u32 words[1];
            read_bytes(lowest + c * channel_stride, words);
            planes[c] = words[0];
        }
    }
    FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) {
        quad.value[c][p] = (float)((is_reversed ? planes[c] >> 8 * (QUAD - 1 - p) : planes[c] >> 8 * p) & 255);
    }
    return true;
}

DEVICE void gather_quad(const Row& row, Quad& quad) {
    const Element element = row.source_element;
    if (element == Element::UINT8) {
        gather_with(row, quad, [](i64 address) { return (float)read<u8>(address); });
    } else {
        gather_with(row, quad, [=](i64 address) { return load_float(address, element); });
    }
}
