// A row's pointwise program, run in registers. A block works on one row, so no branch here diverges.
#include "elements.cuh"

struct Arguments {
    const int* __restrict__ words;
    int count;

    DEVICE float operator[](int k) const { return __int_as_float(words[k]); }
    DEVICE float per_channel(int first, int channel) const { return (*this)[min(first + channel, count - 1)]; }
};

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

template <typename Function>
DEVICE void map_with_alpha(Quad& quad, int channels, Function function) {
    FOR_PIXELS(p) {
        const float alpha = channels == 2 ? quad.value[1][p] : quad.value[3][p];
        FOR_CHANNELS(c, channels - 1) quad.value[c][p] = function(quad.value[c][p], alpha);
    }
}

DEVICE float clamp(float value, float lowest, float highest) { return fminf(fmaxf(value, lowest), highest); }

DEVICE void fill_outside(const Row& row, Quad& quad, int channels, Arguments arguments) {
    const int y = row.y.origin + row.y.step * quad.y;
    const bool row_inside = y >= arguments.words[0] && y < arguments.words[1];
    FOR_PIXELS(p) {
        const int x = row.x.origin + row.x.step * (quad.x + p);
        if (!(row_inside && x >= arguments.words[2] && x < arguments.words[3])) {
            FOR_CHANNELS(c, channels) quad.value[c][p] = arguments.per_channel(4, quad.channel + c);
        }
    }
}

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
            case Op::FILL_OUTSIDE: fill_outside(row, quad, channels, a); break;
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
        }
    }
}

DEVICE void finish(const Row& row, const int* __restrict__ programs, Quad& quad) {
    run_program(row, programs, quad);
    store(row, quad);
}

DEVICE int channel_groups(const Row& row) { return ceil_div(row.target_channels, GROUP); }
