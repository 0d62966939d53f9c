// Affine, perspective and elastic warps, then all that `gather` does.
//
// Positions count from the middle pixel of each image, which halves float32's error.
#include "pointwise.cuh"

// The settings, after a link to displacements in halves of the image's size. Its address is 0 if there are none.
constexpr int TAPS = LINK, RIM = LINK + 1, IS_PROJECTIVE = LINK + 2;  // integers; 1, 2 or 4 taps on each axis
constexpr int MATRIX = LINK + 3, SHARPNESS = LINK + 12, FILL = LINK + 13;

DEVICE float tap_weight(int taps, int tap, float fraction, float sharpness) {
    if (taps == 2) return tap == 0 ? 1.0f - fraction : fraction;
    const float x = fabsf(fraction - (float)(tap - 1));
    if (tap == 1 || tap == 2) return ((sharpness + 2.0f) * x - (sharpness + 3.0f)) * x * x + 1.0f;
    return (((x - 5.0f) * x + 8.0f) * x - 4.0f) * sharpness;
}

DEVICE bool in_source(const Axis& axis, int at) { return (u32)at < (u32)axis.size; }

template <typename Load>
DEVICE void sample(const Row& row, Arguments a, float y, float x, int channel, Pixel& pixel, Load load) {
    const int taps = a.words[TAPS], channels = row.source_channels - channel;
    const Rim rim = (Rim)a.words[RIM];
    const i64 corner = row.source + channel * row.source_channel_stride;
    const int near_y = (int)rintf(y + (float)(row.y.size / 2)), near_x = (int)rintf(x + (float)(row.x.size / 2));
    const bool inside = in_source(row.y, near_y) && in_source(row.x, near_x);
    if (taps == 1 || (rim == Rim::CUT && !inside)) {
        const i64 at = corner + near_y * row.y.source_stride + near_x * row.x.source_stride;
        FOR_CHANNELS(c, channels) pixel[c] = inside ? load(at + c * row.source_channel_stride) : a[FILL + channel + c];
        return;
    }

    const int top = (int)floorf(y) + row.y.size / 2 + 1 - taps / 2, left = (int)floorf(x) + row.x.size / 2 + 1 - taps / 2;
    float covered = 0.0f;
    bool whole = true;
#pragma unroll 1
    for (int tap = 0; tap < taps * taps; ++tap) {
        const int down = tap >> taps / 2, across = tap & (taps - 1);
        int line = top + down, column = left + across;
        if (rim == Rim::CUT) line = min(max(line, 0), row.y.size - 1), column = min(max(column, 0), row.x.size - 1);
        if (!in_source(row.y, line) || !in_source(row.x, column)) {
            whole = false;
            continue;
        }
        const float weight =
            tap_weight(taps, down, y - floorf(y), a[SHARPNESS]) * tap_weight(taps, across, x - floorf(x), a[SHARPNESS]);
        const i64 at = corner + line * row.y.source_stride + column * row.x.source_stride;
        FOR_CHANNELS(c, channels) pixel[c] = fmaf(load(at + c * row.source_channel_stride), weight, pixel[c]);
        covered += weight;
    }
    if (rim == Rim::FADE && !whole) {
        FOR_CHANNELS(c, channels) pixel[c] = (pixel[c] - a[FILL + channel + c]) * covered + a[FILL + channel + c];
    }
}

template <typename Load>
DEVICE void warp_pixel(const Row& row, Arguments a, int line, int column, int channel, Pixel& pixel, Load load) {
    const float u = (float)(column - row.x.resized / 2), v = (float)(line - row.y.resized / 2);
    const auto times = [&](int k) { return fmaf(a[MATRIX + k], u, fmaf(a[MATRIX + k + 1], v, a[MATRIX + k + 2])); };
    float x = times(0), y = times(3);
    if (a.words[IS_PROJECTIVE]) x /= times(6), y /= times(6);
    if (a.wide(0)) {
        x = fmaf(a.load(a.linked(line, column, 0)), 0.5f * (float)row.x.size, x);
        y = fmaf(a.load(a.linked(line, column, 1)), 0.5f * (float)row.y.size, y);
    }
    sample(row, a, clamp(y, -0x1p25f, 0x1p25f), clamp(x, -0x1p25f, 0x1p25f), channel, pixel, load);
}

// A thread's finished pixels wait here, since sampling the next one needs their registers.
using Sampled = float[QUAD][GROUP][THREADS];

template <typename Load>
DEVICE void warp_quad(const Row& row, Arguments a, Sampled& sampled, const Quad& quad, Load load) {
    const int line = content_at(row.y, row.border, quad.y);
#pragma unroll 1
    for (int p = 0; p < QUAD; ++p) {
        const int column = content_at(row.x, row.border, quad.x + p);
        Pixel pixel = {};
        if (line != OUTSIDE && column != OUTSIDE) warp_pixel(row, a, line, column, quad.channel, pixel, load);
        FOR_CHANNELS(c, GROUP) sampled[p][c][thread()] = pixel[c];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
warp(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    __shared__ Sampled sampled;
    __shared__ Walk walk;
    begin_walk(walk, rows, blocks_per_row);
    __syncthreads();
    const Row& row = walk.row;
    for_each_quad(walk, [&](Quad& quad) {
        const Arguments settings = {programs + row.settings, 0};
        if (row.source_element == Element::UINT8) {
            warp_quad(row, settings, sampled, quad, [](i64 at) { return (float)read<u8>(at); });
        } else {
            warp_quad(row, settings, sampled, quad, [&](i64 at) { return load_float(at, row.source_element); });
        }
        FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) quad.value[c][p] = sampled[p][c][thread()];
        finish(row, programs, quad);
    });
}
