// The sampling half of a deformable convolution, for `count` output positions from `first` on, counted through the
// batch. Columns are (group, position, tap, channel of the group). A `mask` at address 0 is all ones.
#include "tensors.cuh"

struct Point {
    int image, row, column;  // of the output
    int y, x;                // of the top left of its four pixels
    Real down, right, strength;
};

DEVICE Point sample_at(const Tensor& input, const Tensor& offset, const Tensor& mask, const Convolution& convolution,
                        i64 position, int tap, int offset_group) {
    Point s;
    const i64 line = position / offset.size[3];
    s.column = (int)(position - line * offset.size[3]), s.image = (int)(line / offset.size[2]);
    s.row = (int)(line - (i64)s.image * offset.size[2]);
    const int plane = offset_group * convolution.kernel[0] * convolution.kernel[1] + tap;
    const int top = s.row * convolution.stride[0] - convolution.padding[0] + tap / convolution.kernel[1] * convolution.dilation[0];
    const int left = s.column * convolution.stride[1] - convolution.padding[1] + tap % convolution.kernel[1] * convolution.dilation[1];
    Real y = top + value_at(place(offset, s.image, 2 * plane, s.row, s.column));
    Real x = left + value_at(place(offset, s.image, 2 * plane + 1, s.row, s.column));
    if (!(y >= -1 && y < input.size[2] && x >= -1 && x < input.size[3])) y = x = -2;  // NaN too
    s.y = (int)floor(y), s.x = (int)floor(x), s.down = y - floor(y), s.right = x - floor(x);
    s.strength = mask.address ? value_at(place(mask, s.image, plane, s.row, s.column)) : 1;
    return s;
}

// Calls visit(corner, address, weight) for those of the four pixels that exist.
template <typename Visit>
DEVICE void for_corners(const Tensor& image, const Point& s, int channel, Visit visit) {
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
        const int y = s.y + corner / 2, x = s.x + corner % 2;
        if (y < 0 || y >= image.size[2] || x < 0 || x >= image.size[3]) continue;
        visit(corner, place(image, s.image, channel, y, x), (corner / 2 ? s.down : 1 - s.down) * (corner % 2 ? s.right : 1 - s.right));
    }
}

DEVICE i64 column_index(int channel, int channels, const Convolution& convolution, int count, int position, int tap) {
    const int width = channels / convolution.groups, taps = convolution.kernel[0] * convolution.kernel[1];
    return (((i64)(channel / width) * count + position) * taps + tap) * width + channel % width;
}

// Calls work(sample, position, tap, plane, first channel, end) on a whole warp, whose lanes then share the channels.
template <typename Work>
DEVICE void for_samples(const Tensor& input, const Tensor& offset, const Tensor& mask, const Convolution& convolution,
                        i64 first, int count, Work work) {
    const int taps = convolution.kernel[0] * convolution.kernel[1], planes = taps * convolution.offset_groups;
    const int width = input.size[1] / convolution.offset_groups;
    FOR_EACH(thread, (i64)count * planes * 32) {
        const int position = (int)(thread / 32 / planes), plane = (int)(thread / 32 - (i64)position * planes);
        const Point s = sample_at(input, offset, mask, convolution, first + position, plane % taps, plane / taps);
        work(s, position, plane % taps, plane, plane / taps * width + (int)(thread % 32), (plane / taps + 1) * width);
    }
}

KERNEL deform_columns(BY_VALUE Tensor input, BY_VALUE Tensor offset, BY_VALUE Tensor mask, BY_VALUE Convolution convolution,
                      i64 first, int count, Real* columns) {
    for_samples(input, offset, mask, convolution, first, count, [&](const Point& s, int position, int tap, int, int c, int end) {
#pragma unroll 1
        for (; c < end; c += 32) {
            Real sum = 0;
            for_corners(input, s, c, [&](int, i64 at, Real weight) { sum = fma(weight, value_at(at), sum); });
            columns[column_index(c, input.size[1], convolution, count, position, tap)] = sum * s.strength;
        }
    });
}

// `columns` holds their gradient.
KERNEL deform_offsets(BY_VALUE Tensor input, BY_VALUE Tensor offset, BY_VALUE Tensor mask, BY_VALUE Convolution convolution,
                      i64 first, int count, const Real* columns, BY_VALUE Tensor out_offset, BY_VALUE Tensor out_mask) {
    for_samples(input, offset, mask, convolution, first, count, [&](const Point& s, int position, int tap, int plane, int c, int end) {
        Real d[4] = {};
#pragma unroll 1
        for (; c < end; c += 32) {
            const Real given = __ldg(columns + column_index(c, input.size[1], convolution, count, position, tap));
            for_corners(input, s, c, [&](int corner, i64 at, Real) { d[corner] = fma(given, value_at(at), d[corner]); });
        }
#pragma unroll
        for (int k = 0; k < 20; ++k) d[k % 4] += __shfl_xor_sync(~0u, d[k % 4], 1 << k / 4);
        if (threadIdx.x % 32) return;
        const Real upper = d[0] + s.right * (d[1] - d[0]), lower = d[2] + s.right * (d[3] - d[2]);
        *real_at(place(out_offset, s.image, 2 * plane, s.row, s.column)) = s.strength * (lower - upper);
        *real_at(place(out_offset, s.image, 2 * plane + 1, s.row, s.column)) =
            s.strength * ((1 - s.down) * (d[1] - d[0]) + s.down * (d[3] - d[2]));
        if (mask.address) *real_at(place(out_mask, s.image, plane, s.row, s.column)) = upper + s.down * (lower - upper);
    });
}

// Adds to the input's gradient. Each channel's positions are split among `parts` threads; with one the order is fixed.
KERNEL deform_scatter(BY_VALUE Tensor offset, BY_VALUE Tensor mask, BY_VALUE Convolution convolution, i64 first, int count,
                      int parts, const Real* columns, BY_VALUE Tensor out) {
    const int channels = out.size[1], taps = convolution.kernel[0] * convolution.kernel[1];
    FOR_EACH(thread, (i64)parts * channels) {
        const int c = (int)(thread % channels);
        for (int position = (int)(thread / channels); position < count; position += parts) {
#pragma unroll 1
            for (int tap = 0; tap < taps; ++tap) {
                const Point s = sample_at(out, offset, mask, convolution, first + position, tap, c / (channels / convolution.offset_groups));
                const Real given = s.strength * __ldg(columns + column_index(c, channels, convolution, count, position, tap));
                for_corners(out, s, c, [&](int, i64 at, Real weight) { add_at(at, weight * given); });
            }
        }
    }
}
