// A row's pointwise program, run in registers. A block works on one row, so no branch here diverges.
#include "colour.cuh"
#include "pieces.cuh"
#include "positions.cuh"
#include "statistics.cuh"

// The instructions from CLAMP to POWER, which treat each value alone.
DEVICE void run_curve(Op op, Arguments a, int channels, Quad& quad) {
    switch (op) {
        case Op::CLAMP:
            map_values(quad, channels, [=](float v) { return v < a[0] ? a[0] : v > a[1] ? a[1] : v; });
            break;
        case Op::WRAP: map_values(quad, channels, [](float v) { return v - 256.0f * floorf(v * 0x1p-8f); }); break;
        case Op::SOLARIZE:
            map_values(quad, channels, [=](float v) { return (v >= a[0] ? a[1] - v : v) + 0.0f; });
            break;
        case Op::POWER:
            map_pixels(quad, [=](Pixel& v, int) { FOR_CHANNELS(c, channels) v[c] = power(v[c], a[0], a[1]); });
            break;
        default: break;
    }
}

// The instructions from CLAMP on. Returns the number of channels left.
DEVICE int run_augmentation(const Row& row, Op op, Arguments a, int channels, Quad& quad) {
    switch (op) {
        case Op::GRAY:
            FOR_PIXELS(p) quad.value[0][p] = gray(quad.value[0][p], quad.value[1][p], quad.value[2][p], a);
            channels = 1;
            break;
        case Op::SATURATE: saturate(quad, a); break;
        case Op::HUE: map_pixels(quad, [=](Pixel& v, int) { turn_hue(v, a[0]); }); break;
        case Op::PICK_CHANNELS: pick_channels(quad, a), channels = a.count; break;
        case Op::FILL_INSIDE: fill(row, quad, channels, a, true); break;
        case Op::GRID_MASK: grid_mask(row, quad, a); break;
        case Op::NOISE: add_noise(row, quad, channels, a); break;
        case Op::BLEND_MEAN: blend_mean(quad, channels, a); break;
        case Op::STRETCH: stretch(quad, channels, a); break;
        case Op::LOOK_UP: look_up(quad, channels, a); break;
        case Op::PASTE:
        case Op::ADD_OTHER:
        case Op::SHARPEN: overlay(row, quad, channels, a, op); break;
        default: run_curve(op, a, channels, quad);
    }
    return channels;
}

template <bool WITH_CURVES = false>
DEVICE void run_program(const Row& row, const int* __restrict__ programs, Quad& quad) {
    int channels = row.source_channels - quad.channel;
    for (int at = row.program_start; at < row.program_end; at += 2 + programs[at + 1]) {
        const Arguments a = {programs + at + 2, programs[at + 1]};
        switch ((Op)programs[at]) {
            case Op::MULTIPLY: map_per_channel(quad, channels, a, [](float v, float k) { return v * k; }); break;
            case Op::DIVIDE: map_per_channel(quad, channels, a, [](float v, float k) { return v / k; }); break;
            case Op::SUBTRACT: map_per_channel(quad, channels, a, [](float v, float k) { return v - k; }); break;
            // Adding zero turns -0 into 0, as storing an integer would.
            case Op::TRUNCATE:
                map_values(quad, channels, [=](float v) { return truncf(clamp(v, a[0], a[1])) + 0.0f; });
                break;
            case Op::ROUND:
                map_values(quad, channels, [=](float v) { return rintf(clamp(v, a[0], a[1])) + 0.0f; });
                break;
            case Op::FLOOR:
                map_values(quad, channels, [=](float v) { return floorf(clamp(v, a[0], a[1])) + 0.0f; });
                break;
            case Op::TO_FLOAT16:
                map_values(quad, channels, [](float v) { return __half2float(__float2half_rn(v)); });
                break;
            case Op::TO_BFLOAT16:
                map_values(quad, channels, [](float v) { return __uint_as_float(bfloat16_bits(v) << 16); });
                break;
            case Op::TO_BOOL: map_values(quad, channels, [](float v) { return v != 0.0f ? 1.0f : 0.0f; }); break;
            case Op::FILL_OUTSIDE: fill(row, quad, channels, a, false); break;
            case Op::ADD_CHANNELS:
                FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) quad.value[c][p] = c < channels ? quad.value[c][p] : 0.0f;
                channels = a.words[0] - quad.channel;
                break;
            case Op::REPEAT_CHANNEL:
                FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) quad.value[c][p] = quad.value[0][p];
                channels = a.words[0];
                break;
            case Op::PREMULTIPLY:
                map_with_alpha(quad, channels, [](float v, float alpha) { return rintf(v * alpha / 255.0f); });
                break;
            case Op::UNPREMULTIPLY:
                map_with_alpha(quad, channels, [](float v, float alpha) {
                    return alpha == 0.0f ? v : fminf(truncf(255.0f * v / alpha), 255.0f);
                });
                break;
            default:
                if constexpr (ALL_OPS) channels = run_augmentation(row, (Op)programs[at], a, channels, quad);
                else if constexpr (WITH_CURVES) run_curve((Op)programs[at], a, channels, quad);
        }
    }
}

DEVICE void finish(const Row& row, const int* __restrict__ programs, Quad& quad) {
    run_program(row, programs, quad);
    CUTS ? store_pieces(row, quad) : store(row, quad);
}

DEVICE int channel_groups(const Row& row) { return ceil_div(row.target_channels, GROUP); }

// A block's way through its row. It is read from shared memory at each use, which leaves the registers to the pixels.
struct Walk {
    Row row;
    volatile int first, across, down, right;  // in quads
};

// A barrier must follow.
DEVICE void begin_walk(Walk& walk, const Row* __restrict__ rows, int blocks_per_row) {
    const Share share = share_of_block(blocks_per_row);
    copy_to_shared(walk.row, rows[share.row]);
    if (threadIdx.x != 0) return;
    const int stride = blocks_per_row * THREADS, across = ceil_div(rows[share.row].x.length, QUAD);
    walk.first = share.first_tile * THREADS;
    walk.across = across;
    walk.down = stride / across;
    walk.right = stride % across;
}

// Consecutive threads take consecutive quads, so a warp's accesses are contiguous whatever the width.
template <typename Function>
DEVICE void for_each_quad(const Walk& walk, int channel, Function function) {
    const int first = walk.first + thread(), across = walk.across;
    for (int y = first / across, column = first % across; y < walk.row.y.length;) {
        Quad quad;
        quad.y = y, quad.x = column * QUAD, quad.channel = channel;
        function(quad);
        y += walk.down, column += walk.right;
        if (column >= walk.across) ++y, column -= walk.across;
    }
}

template <typename Function>
DEVICE void for_each_quad(const Walk& walk, Function function) {
    for (int channel = 0; channel < walk.row.target_channels; channel += GROUP) for_each_quad(walk, channel, function);
}
