// The statistics that `measure` stores for each channel, and the instructions that use them.
//
// They start as zeros and are built from integers, so the order in which threads add to them does not matter.
//   SUM        one 64-bit integer
//   RANGE      the keys of the negated smallest value and of the largest
//   HISTOGRAM  BINS counts, which end as the floats that equalize them; after the last channel, a count of blocks
#include "arguments.cuh"

// Unsigned integers that sort as the floats do.
DEVICE u32 key_of(float value) {
    const u32 bits = __float_as_uint(value);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float value_of(u32 key) { return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key); }

DEVICE int bin_of(float value) { return (int)clamp(value, 0.0f, BINS - 1.0f); }

DEVICE void blend_mean(Quad& quad, int channels, Arguments a) {
    const float mean = (float)read<i64>(a.wide(0)) / a[LINK + 2];
    map_values(quad, channels, [=](float v) { return fmaf(mean, a[LINK + 1], v * a[LINK]); });
}

DEVICE void stretch(Quad& quad, int channels, Arguments a) {
    FOR_CHANNELS(c, channels) {
        const i64 range = a.linked(0, 0, quad.channel + c);
        const float least = -value_of(read<u32>(range)), most = value_of(read<u32>(range + 4));
        if (most > least) FOR_PIXELS(p) quad.value[c][p] = (quad.value[c][p] - least) / ((most - least) * a[LINK]);
    }
}

DEVICE void look_up(Quad& quad, int channels, Arguments a) {
    FOR_CHANNELS(c, channels) {
        const i64 table = a.linked(0, 0, quad.channel + c);
        FOR_PIXELS(p) quad.value[c][p] = read<float>(table + 4 * bin_of(quad.value[c][p]));
    }
}
