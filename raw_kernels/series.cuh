// Logarithms and powers from IEEE operations alone, since the GPU's library and the CPU's differ in the last bit.
#include "arguments.cuh"

// For a positive, normal x.
DEVICE float log_2(float x) {
    const int exponent = (__float_as_int(x) - 0x3f3504f3) >> 23;  // leaves a mantissa in [sqrt(1/2), sqrt(2))
    const float mantissa = __int_as_float(__float_as_int(x) - exponent * (1 << 23));
    const float s = (mantissa - 1.0f) / (mantissa + 1.0f), square = s * s;
    const float sum = fmaf(fmaf(fmaf(0.41219858f, square, 0.57707802f), square, 0.96179669f), square, 2.8853901f);
    return fmaf(s, sum, (float)exponent);
}

DEVICE float exp_2(float x) {
    const float bounded = clamp(x, -127.0f, 128.0f), whole = rintf(bounded), f = bounded - whole;
    const float high = fmaf(fmaf(fmaf(0.00015403530f, f, 0.0013333558f), f, 0.0096181291f), f, 0.055504109f);
    return fmaf(fmaf(fmaf(high, f, 0.24022651f), f, 0.69314718f), f, 1.0f) * __int_as_float(((int)whole + 127) << 23);
}
