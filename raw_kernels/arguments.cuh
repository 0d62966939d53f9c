// An instruction's arguments, and the loops that apply one to a quad.
#include "elements.cuh"

struct Arguments {
    const int* __restrict__ words;
    int count;

    DEVICE float operator[](int k) const { return __int_as_float(words[k]); }
    DEVICE float per_channel(int first, int channel) const { return (*this)[min(first + channel, count - 1)]; }

    // Arguments that start with a link.
    DEVICE i64 wide(int k) const { return (i64)((u64)(u32)words[2 * k + 1] << 32 | (u32)words[2 * k]); }
    DEVICE i64 linked(int y, int x, int channel) const {
        return wide(0) + y * wide(1) + x * wide(2) + channel * wide(3);
    }
    DEVICE float load(i64 address) const { return load_float(address, (Element)words[LINK - 1]); }
};

DEVICE float clamp(float value, float lowest, float highest) { return fminf(fmaxf(value, lowest), highest); }

template <typename Function>
DEVICE void map_values(Quad& quad, int channels, Function function) {
    FOR_CHANNELS(c, channels) FOR_PIXELS(p) quad.value[c][p] = function(quad.value[c][p]);
}

template <typename Function>
DEVICE void map_per_channel(Quad& quad, int channels, Arguments arguments, Function function) {
    FOR_CHANNELS(c, channels) {
        const float argument = arguments.per_channel(0, quad.channel + c);
        FOR_PIXELS(p) quad.value[c][p] = function(quad.value[c][p], argument);
    }
}

using Pixel = float[GROUP];

// For long functions. The pixels rotate through one place, so the loop need not be unrolled to stay in registers.
template <typename Function>
DEVICE void map_pixels(Quad& quad, Function function) {
#pragma unroll 1
    for (int p = 0; p < QUAD; ++p) {
        Pixel pixel;
        FOR_CHANNELS(c, GROUP) pixel[c] = quad.value[c][0];
        function(pixel, quad.x + p);
        FOR_CHANNELS(c, GROUP) FOR_PIXELS(k) quad.value[c][k] = k + 1 < QUAD ? quad.value[c][(k + 1) % QUAD] : pixel[c];
    }
}
