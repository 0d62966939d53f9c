// Pooling boxes from feature maps, and its gradient. Along each axis a bin is a list of taps, so one walk serves all
// four kinds. _backends/cpu_ops/_taps.py lists the same taps.
#include "tensors.cuh"

constexpr int SHARE = 4;  // channels per thread, which then share the cost of finding the taps
#define FOR_SHARE(k, c, first, step, count) \
    _Pragma("unroll") for (int k = 0, c = (first); k < SHARE; ++k, c += (step)) if (c < (count))

struct Side {
    Real start, bin, samples;
    int size;
};

struct Region {
    int level, image;  // The image is -1 if the box is not sound; it then pools zeros.
    Side y, x;
};

DEVICE bool interpolates(const Pooling& pooling) { return pooling.kind == Pool::ALIGN || pooling.kind == Pool::PS_ALIGN; }
DEVICE bool by_position(const Pooling& pooling) { return pooling.kind >= Pool::PS_ALIGN; }

DEVICE Side side_of(Real low, Real high, int bins, int size, const Pooling& pooling) {
    if (!interpolates(pooling)) {
        return {round(low), larger(round(high) - round(low) + (pooling.kind == Pool::MAX), 1) / bins, 1, size};
    }
    const Real shift = pooling.aligned ? 0.5f : 0.0f, start = low - shift, extent = high - shift - start;
    const Real bin = (pooling.aligned ? extent : larger(extent, 1)) / bins;
    return {start, bin, pooling.samples ? (Real)pooling.samples : ceil(bin), size};
}

DEVICE Region region_of(const Real* box, const Maps& maps, const Tensor& pooled, const Pooling& pooling) {
    const Real image = __ldg(box), left = __ldg(box + 1), top = __ldg(box + 2), right = __ldg(box + 3), bottom = __ldg(box + 4);
    int level = 0;
    while (level + 1 < maps.count && (right - left) * (bottom - top) >= maps.least_area[level + 1]) ++level;
    const Tensor& map = maps.level[level];
    const Real scale = maps.scale[level], span = (fabs(left) + fabs(top) + fabs(right) + fabs(bottom)) * scale;
    const bool is_sound = image >= 0 && image < map.size[0] && span < 1e30f && map.size[2] && map.size[3];
    return {level, is_sound ? (int)image : -1, side_of(top * scale, bottom * scale, pooled.size[2], map.size[2], pooling),
            side_of(left * scale, right * scale, pooled.size[3], map.size[3], pooling)};
}

// Calls visit(index, weight).
template <typename Visit>
DEVICE void for_taps(const Side& side, int bin, const Pooling& pooling, Visit visit) {
    const bool blends = interpolates(pooling);
    const Real base = side.start + bin * side.bin;
    Real first = 0, count = side.samples;
    if (!blends) {
        const Real limit = side.size - (pooling.kind == Pool::PS_MEAN);
        first = within(floor(bin * side.bin) + side.start, 0, limit);
        count = within(ceil((bin + 1) * side.bin) + side.start, 0, limit) - first;
    } else if (!pooling.samples && count > 2 * (Real)side.size + 8) {  // Only those that can fall on the map.
        first = larger(floor((-1 - base) / (side.bin / side.samples)) - 1, 0);
        count = smaller(count - first, 2 * (Real)side.size + 8);
    }
    const Real weight = 1 / (blends ? side.samples : count);
#pragma unroll 1
    for (int k = 0, end = (int)larger(count, 0); k < end; ++k) {
        Real at = blends ? base + (first + k + 0.5f) * side.bin / side.samples : first + k;
        if (!(at >= -1 && at <= side.size)) continue;
        at = within(at, 0, side.size - 1);
        const int low = (int)at;
        const Real rest = at - low;
#pragma unroll 1
        for (int next = 0; next <= (rest > 0); ++next) visit(low + next, (next ? rest : 1 - rest) * weight);
    }
}

struct Peak {
    Real value;
    int y, x;  // -1 in an empty bin
};

// The first largest value of a bin.
DEVICE Peak peak_of(const Tensor& map, const Region& region, int channel, int i, int j, const Pooling& pooling) {
    Peak peak = {0, -1, -1};
    bool is_empty = true;
    for_taps(region.y, i, pooling, [&](int y, Real) {
        for_taps(region.x, j, pooling, [&](int x, Real) {
            if (is_empty) is_empty = false, peak.value = -3.402823466e38f;
            const Real value = value_at(place(map, region.image, channel, y, x));
            if (value > peak.value) peak = {value, y, x};
        });
    });
    return peak;
}

// Calls work(box, region, i, j, first channel, channel step). `parts` blocks share a box, and neighbouring threads
// take whichever of channels and bins are neighbours in the maps.
template <typename Work>
DEVICE void for_bins(const Maps& maps, const Real* boxes, const Tensor& pooled, const Pooling& pooling, int parts, Work work) {
    const int step = (pooled.size[1] + SHARE - 1) / SHARE, bins = pooled.size[2] * pooled.size[3];
    const bool channels_last = maps.level[0].stride[1] == sizeof(Real);
    const int box = blockIdx.x / parts;
    __shared__ Region region;
    if (threadIdx.x == 0) region = region_of(boxes + 5 * (i64)box, maps, pooled, pooling);
    __syncthreads();
    for (int at = blockIdx.x % parts * THREADS + threadIdx.x; at < step * bins; at += parts * THREADS) {
        const int bin = channels_last ? at / step : at % bins, channel = channels_last ? at % step : at / bins;
        work(box, region, bin / pooled.size[3], bin % pooled.size[3], channel, step);
    }
}

DEVICE int source_channel(int channel, int i, int j, const Tensor& pooled, const Pooling& pooling) {
    return by_position(pooling) ? (channel * pooled.size[2] + i) * pooled.size[3] + j : channel;
}

KERNEL roi_forward(BY_VALUE Maps maps, const Real* boxes, BY_VALUE Pooling pooling, int parts, BY_VALUE Tensor out) {
    for_bins(maps, boxes, out, pooling, parts, [&](int box, const Region& region, int i, int j, int first, int step) {
        const Tensor& map = maps.level[region.level];
        if (pooling.kind == Pool::MAX) {
#pragma unroll 1
            for (int c = first; c < out.size[1]; c += step) {
                *real_at(place(out, box, c, i, j)) = region.image < 0 ? 0 : peak_of(map, region, c, i, j, pooling).value;
            }
            return;
        }
        Real sums[SHARE] = {};
        const i64 plane = place(map, region.image, source_channel(first, i, j, out, pooling), 0, 0);
        const i64 jump = source_channel(step, 0, 0, out, pooling) * map.stride[1];
        if (region.image >= 0) for_taps(region.y, i, pooling, [&](int y, Real down) {
            for_taps(region.x, j, pooling, [&](int x, Real across) {
                const i64 at = plane + y * map.stride[2] + x * map.stride[3];
                FOR_SHARE(k, c, first, step, out.size[1]) sums[k] = fma(down * across, value_at(at + k * jump), sums[k]);
            });
        });
        FOR_SHARE(k, c, first, step, out.size[1]) *real_at(place(out, box, c, i, j)) = sums[k];
    });
}

// Adds to `out`, which is zero and shaped like `maps`, in whatever order the threads come.
KERNEL roi_scatter(BY_VALUE Maps maps, const Real* boxes, BY_VALUE Pooling pooling, int parts, BY_VALUE Tensor gradient,
                   BY_VALUE Maps out) {
    for_bins(maps, boxes, gradient, pooling, parts, [&](int box, const Region& region, int i, int j, int first, int step) {
        if (region.image < 0) return;
        const Tensor& map = out.level[region.level];
        if (pooling.kind == Pool::MAX) {
#pragma unroll 1
            for (int c = first; c < gradient.size[1]; c += step) {
                const Peak peak = peak_of(maps.level[region.level], region, c, i, j, pooling);
                if (peak.y < 0) continue;
                atomicAdd(real_at(place(map, region.image, c, peak.y, peak.x)), value_at(place(gradient, box, c, i, j)));
            }
            return;
        }
        Real given[SHARE] = {};
        FOR_SHARE(k, c, first, step, gradient.size[1]) given[k] = value_at(place(gradient, box, c, i, j));
        const i64 plane = place(map, region.image, source_channel(first, i, j, gradient, pooling), 0, 0);
        const i64 jump = source_channel(step, 0, 0, gradient, pooling) * map.stride[1];
        for_taps(region.y, i, pooling, [&](int y, Real down) {
            for_taps(region.x, j, pooling, [&](int x, Real across) {
                const i64 at = plane + y * map.stride[2] + x * map.stride[3];
                FOR_SHARE(k, c, first, step, gradient.size[1]) atomicAdd(real_at(at + k * jump), down * across * given[k]);
            });
        });
    });
}

DEVICE Real weight_of(const Side& side, int bin, int index, const Pooling& pooling) {
    const Real from = side.start + bin * side.bin, to = from + side.bin;
    Real sum = 0;
    if (index + 2 < smaller(from, to) || index - 2 > larger(from, to)) return 0;
    for_taps(side, bin, pooling, [&](int at, Real weight) { sum += at == index ? weight : 0; });
    return sum;
}

// One box's share of the gradient of one element.
DEVICE Real share_of(const Tensor& map, const Region& region, const Tensor& gradient, int box, int c, int y, int x,
                     const Pooling& pooling) {
    const int rows = gradient.size[2], columns = gradient.size[3];
    const bool one_bin = by_position(pooling);
    const int top = one_bin ? c / columns % rows : 0, left = one_bin ? c % columns : 0;
    Real sum = 0;
#pragma unroll 1
    for (int i = top; i < (one_bin ? top + 1 : rows); ++i) {
        const Real down = weight_of(region.y, i, y, pooling);
#pragma unroll 1
        for (int j = left; down != 0 && j < (one_bin ? left + 1 : columns); ++j) {
            Real weight = down * weight_of(region.x, j, x, pooling);
            if (weight != 0 && pooling.kind == Pool::MAX) {
                const Peak peak = peak_of(map, region, c, i, j, pooling);
                weight = peak.y == y && peak.x == x;
            }
            if (weight != 0) sum += weight * value_at(place(gradient, box, one_bin ? c / (rows * columns) : c, i, j));
        }
    }
    return sum;
}

// The same gradient for one level with the same bits every time, and no scratch: each element sums its boxes in order.
// `parts` blocks share an image.
KERNEL roi_gather(BY_VALUE Maps maps, const Real* boxes, BY_VALUE Pooling pooling, int level, int parts,
                  BY_VALUE Tensor gradient, BY_VALUE Tensor out) {
    __shared__ Region regions[THREADS];
    const i64 at = (i64)(blockIdx.x % parts) * THREADS + threadIdx.x, line = at / out.size[3];
    const int image = blockIdx.x / parts, c = (int)(line / out.size[2]);
    const int x = (int)(at - line * out.size[3]), y = (int)(line - (i64)c * out.size[2]);
    Real sum = 0;
    for (int start = 0; start < gradient.size[0]; start += THREADS) {
        const int count = min(gradient.size[0] - start, THREADS);
        if ((int)threadIdx.x < count) {
            regions[threadIdx.x] = region_of(boxes + 5 * (i64)(start + threadIdx.x), maps, gradient, pooling);
        }
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < count && c < out.size[1]; ++k) {
            if (regions[k].image != image || regions[k].level != level) continue;
            sum += share_of(maps.level[level], regions[k], gradient, start + k, c, y, x, pooling);
        }
        __syncthreads();
    }
    if (c < out.size[1]) *real_at(place(out, image, c, y, x)) = sum;
}
