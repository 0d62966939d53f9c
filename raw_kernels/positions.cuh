// Instructions that depend on where a pixel is.
#include "series.cuh"

DEVICE int on_canvas(const Axis& axis, int i) { return axis.origin + axis.step * i; }

DEVICE bool between(int at, const int* __restrict__ ends) { return at >= ends[0] && at < ends[1]; }

// The coordinate that a pixel had when the instruction was recorded. `corner` is an origin and a direction.
DEVICE int in_image(const Axis& axis, int i, const int* __restrict__ corner) {
    return (on_canvas(axis, i) - corner[0]) * corner[1];
}

DEVICE void fill(const Row& row, Quad& quad, int channels, Arguments a, bool inside) {
    const bool row_inside = between(on_canvas(row.y, quad.y), a.words);
    FOR_PIXELS(p) {
        if ((row_inside && between(on_canvas(row.x, quad.x + p), a.words + 2)) == inside) {
            FOR_CHANNELS(c, channels) quad.value[c][p] = a.per_channel(4, quad.channel + c);
        }
    }
}

DEVICE void grid_mask(const Row& row, Quad& quad, Arguments a) {
    const float y = (float)in_image(row.y, quad.y, a.words);
    const auto in_hole = [=](float at) { return at - a[8] * floorf(at / a[8]) < a[9]; };
    map_pixels(quad, [&](Pixel& pixel, int column) {
        const float x = (float)in_image(row.x, column, a.words + 2);
        if (in_hole(x * a[4] - (y * a[5] + a[6])) && in_hole(x * a[5] + (y * a[4] - a[7]))) {
            FOR_CHANNELS(c, GROUP) pixel[c] = 0.0f;
        }
    });
}

// MurmurHash3's finalizer (Appleby, public domain), with a key at each end of its first half.
DEVICE u32 scramble(u32 value, u32 first_key, u32 second_key) {
    value += first_key;
    value = (value ^ value >> 16) * 0x85ebca6bu ^ second_key;
    value = (value ^ value >> 13) * 0xc2b2ae35u;
    return value ^ value >> 16;
}

// Adds mean + sigma * z. The floats are: mean, sigma, whether that sum is truncated, whether z is normal and not
// uniform in (-1, 1), and seven coefficients that give a normal z from the chance of exceeding it.
DEVICE void add_noise(const Row& row, Quad& quad, int channels, Arguments a) {
    const u32 frame_key = scramble(row.frame + a.words[6], a.words[4], a.words[5]);
    const u32 line_key = scramble(in_image(row.y, quad.y, a.words), frame_key, a.words[5]);
    map_pixels(quad, [&](Pixel& pixel, int column) {
        FOR_CHANNELS(c, channels) {
            const u32 channel_key = scramble(quad.channel + c, frame_key, a.words[4]);
            const u32 bits = scramble(in_image(row.x, column, a.words + 2), line_key, channel_key);
            float z = ((float)(int)(bits & 0x7fffffu) + 0.5f) * 0x1p-23f;
            if (a[10] != 0.0f) {
                const float square = fmaxf(-log_2(z), 0.0f), root = sqrtf(square);
                z = a[17];
#pragma unroll 1
                for (int k = 16; k >= 11; --k) z = fmaf(z, root, a[k]);
                z *= square;
            }
            const float noise = fmaf(bits >> 31 ? -z : z, a[8], a[7]);
            pixel[c] += a[9] != 0.0f ? truncf(noise) : noise;
        }
    });
}

// PASTE, ADD_OTHER and SHARPEN.
DEVICE void overlay(const Row& row, Quad& quad, int channels, Arguments a, Op op) {
    const int* __restrict__ box = a.words + LINK;
    const int y = on_canvas(row.y, quad.y);
    if (!between(y, box)) return;
    map_pixels(quad, [&](Pixel& pixel, int column) {
        const int x = on_canvas(row.x, column);
        if (column >= row.x.length || !between(x, box + 2)) return;
        const bool at_edge = y == box[0] || y == box[1] - 1 || x == box[2] || x == box[3] - 1;
        FOR_CHANNELS(c, channels) {
            if (!between(quad.channel + c, box + 4)) continue;
            const float other = a.load(a.linked(y, x, quad.channel + c));
            if (op == Op::ADD_OTHER) {
                pixel[c] += other * a[LINK + 6];
            } else if (op == Op::PASTE || at_edge) {
                pixel[c] = other;
            } else {
                const float smooth = fmaf(other, 4.0f, pixel[c]) * (1.0f / 13.0f);
                pixel[c] = fmaf((a[LINK + 7] != 0.0f ? rintf(smooth) : smooth) - other, a[LINK + 6], other);
            }
        }
    });
}
