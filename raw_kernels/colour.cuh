// Instructions on the colour of one pixel.
#include "series.cuh"

DEVICE float gray(float red, float green, float blue, Arguments a) {
    return fmaf(blue, a[2], fmaf(green, a[1], red * a[0]));
}

DEVICE void saturate(Quad& quad, Arguments a) {
    FOR_PIXELS(p) {
        float level = gray(quad.value[0][p], quad.value[1][p], quad.value[2][p], a);
        if (a[5] != 0.0f) level = floorf(level);
        FOR_CHANNELS(c, 3) quad.value[c][p] = fmaf(level, a[4], quad.value[c][p] * a[3]);
    }
}

// Turning the hue keeps a pixel's largest and smallest values, and moves each channel along a trapezium between them.
DEVICE void turn_hue(Pixel& v, float sixths) {
    const float most = fmaxf(fmaxf(v[0], v[1]), v[2]), range = most - fminf(fminf(v[0], v[1]), v[2]);
    const float lead = most == v[0] ? v[1] - v[2] : most == v[1] ? v[2] - v[0] : v[0] - v[1];
    const float hue = (most == v[0] ? 0.0f : most == v[1] ? 2.0f : 4.0f) + lead / (range > 0.0f ? range : 1.0f) + sixths;
    FOR_CHANNELS(c, 3) {
        float phase = hue + (float)(5 - 2 * c);
        phase -= phase >= 12.0f ? 12.0f : phase >= 6.0f ? 6.0f : 0.0f;
        const float depth = fminf(fminf(phase, 4.0f - phase), 1.0f);
        v[c] = depth > 0.0f ? clamp(most - range * depth, 0.0f, 1.0f) : most;
    }
}

DEVICE float power(float base, float exponent, float if_negative) {
    const float size = fabsf(base);
    if (!(size >= 0x1p-126f)) return size == size ? 0.0f : base;
    return exp_2(exponent * log_2(size)) * (base < 0.0f ? if_negative : 1.0f);
}

DEVICE void pick_channels(Quad& quad, Arguments a) {
    FOR_PIXELS(p) {
        const Pixel old = {quad.value[0][p], quad.value[1][p], quad.value[2][p], quad.value[3][p]};
        FOR_CHANNELS(c, a.count) {
            const int k = a.words[c];
            quad.value[c][p] = k == 0 ? old[0] : k == 1 ? old[1] : k == 2 ? old[2] : old[3];
        }
    }
}

template <typename Function>
DEVICE void map_with_alpha(Quad& quad, int channels, Function function) {
    FOR_PIXELS(p) {
        const float alpha = channels == 2 ? quad.value[1][p] : quad.value[3][p];
        FOR_CHANNELS(c, channels - 1) quad.value[c][p] = function(quad.value[c][p], alpha);
    }
}
