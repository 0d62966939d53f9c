// Pooling boxes from feature maps, and its gradient. Along each axis a bin is a list of taps, so one walk serves all
// four kinds. _backends/cpu_ops/_taps.py lists the same taps.
#include "tensors.cuh"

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

DEVICE bool interpolates(const Pooling& pooling) { return pooling.kind == PoolKind::ALIGN || pooling.kind == PoolKind::PS_ALIGN; }
DEVICE bool by_position(const Pooling& pooling) { return pooling.kind >= PoolKind::PS_ALIGN; }

DEVICE Side side_of(Real low, Real high, int bins, int size, const Pooling& pooling) {
    if (!interpolates(pooling)) {
        return {round(low), larger(round(high) - round(low) + (pooling.kind == PoolKind::MAX), 1) / bins, 1, size};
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

struct Span {
    int first, end;
};

// The whole pixels of a bin, for the kinds that do not interpolate.
DEVICE Span pixels_of(const Side& side, int bin, const Pooling& pooling) {
    const Real limit = side.size - (pooling.kind == PoolKind::PS_MEAN);
    return {(int)within(floor(bin * side.bin) + side.start, 0, limit),
            (int)within(ceil((bin + 1) * side.bin) + side.start, 0, limit)};
}

// Calls visit(index, weight).
template <typename Visit>
DEVICE void for_taps(const Side& side, int bin, const Pooling& pooling, Visit visit) {
    const bool blends = interpolates(pooling);
    const Real base = side.start + bin * side.bin;
    Real first = 0, count = side.samples;
    if (!blends) {
        const Span span = pixels_of(side, bin, pooling);
        first = span.first, count = span.end - span.first;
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

// The first largest value of a bin, in each of the first `count` channels from `first` on, `step` apart.
template <int MOST>
DEVICE void find_peaks(Peak (&peaks)[MOST], int count, const Tensor& map, const Region& region, int first, int step,
                       int i, int j, const Pooling& pooling) {
    const Span down = pixels_of(region.y, i, pooling), across = pixels_of(region.x, j, pooling);
    const bool is_empty = region.image < 0 || down.first >= down.end || across.first >= across.end;
#pragma unroll
    for (int k = 0; k < MOST; ++k) peaks[k] = {is_empty ? 0 : -3.402823466e38f, -1, -1};
    if (is_empty) return;
    const i64 jump = step * map.stride[1];
#pragma unroll 1
    for (int y = down.first; y < down.end; ++y) {
        i64 at = place(map, region.image, first, y, across.first);
#pragma unroll 1
        for (int x = across.first; x < across.end; ++x, at += map.stride[3]) {
#pragma unroll
            for (int k = 0; k < MOST; ++k) {
                const Real value = value_at(at + (k < count ? k * jump : 0));
                if (value > peaks[k].value) peaks[k] = {value, y, x};
            }
        }
    }
}

// Where the forward pass noted it in `peaks`, as y * width + x, or else found again.
DEVICE Peak known_peak(const Tensor& peaks, const Tensor& map, const Region& region, int box, int channel, int i, int j,
                       const Pooling& pooling) {
    if (!peaks.address) {
        Peak found[1];
        find_peaks(found, 1, map, region, channel, 0, i, j, pooling);
        return found[0];
    }
    const i64 at = __ldg(reinterpret_cast<const i64*>(place(peaks, box, channel, i, j)));
    if (at < 0) return {0, -1, -1};
    const int y = at >> 32 ? (int)(at / map.size[3]) : (u32)at / map.size[3];  // Wide division is slow.
    return {0, y, (int)(at - (i64)y * map.size[3])};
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

// Stores the largest value of one bin, for a thread's share of the channels, and its place if `peaks` are wanted.
DEVICE void store_peaks(const Tensor& map, const Region& region, int box, int i, int j, int first, int step,
                        const Pooling& pooling, const Tensor& pooled, const Tensor& peaks) {
    Peak found[SHARE];
    find_peaks(found, (pooled.size[1] - first + step - 1) / step, map, region, first, step, i, j, pooling);
    FOR_SHARE(k, c, first, step, pooled.size[1]) {
        const i64 at = found[k].y < 0 ? -1 : (i64)found[k].y * map.size[3] + found[k].x;
        if (peaks.address) *reinterpret_cast<i64*>(place(peaks, box, c, i, j)) = at;
        *real_at(place(pooled, box, c, i, j)) = found[k].value;
    }
}

// Calls store(k, channel, value) with the mean of one bin, for a thread's share of the channels.
template <typename Store>
DEVICE void average_bin(const Tensor& map, const Region& region, int i, int j, int first, int step,
                        const Pooling& pooling, const Tensor& pooled, Store store) {
    Real sums[SHARE] = {};
    const i64 plane = place(map, region.image, source_channel(first, i, j, pooled, pooling), 0, 0);
    const i64 jump = source_channel(step, 0, 0, pooled, pooling) * map.stride[1];
    if (region.image >= 0) for_taps(region.y, i, pooling, [&](int y, Real down) {
        for_taps(region.x, j, pooling, [&](int x, Real across) {
            const i64 at = plane + y * map.stride[2] + x * map.stride[3];
            FOR_SHARE(k, c, first, step, pooled.size[1]) sums[k] = fma(down * across, value_at(at + k * jump), sums[k]);
        });
    });
    FOR_SHARE(k, c, first, step, pooled.size[1]) store(k, c, sums[k]);
}

KERNEL roi_forward(BY_VALUE Maps maps, const Real* boxes, BY_VALUE Pooling pooling, int parts, BY_VALUE Tensor out,
                   BY_VALUE Tensor out_peaks) {
    for_bins(maps, boxes, out, pooling, parts, [&](int box, const Region& region, int i, int j, int first, int step) {
        const Tensor& map = maps.level[region.level];
        if (pooling.kind == PoolKind::MAX) return store_peaks(map, region, box, i, j, first, step, pooling, out, out_peaks);
        average_bin(map, region, i, j, first, step, pooling, out,
                    [&](int, int c, Real value) { *real_at(place(out, box, c, i, j)) = value; });
    });
}

// Means from maps with their channels last, into planes. A warp reads along the channels and stores along the bins,
// and a tile in shared memory turns the one into the other.
KERNEL roi_forward_turned(BY_VALUE Maps maps, const Real* boxes, BY_VALUE Pooling pooling, int parts,
                          BY_VALUE Tensor out) {
    __shared__ Real tile[32 * SHARE][TILE_BINS + 1];
    __shared__ Region region;
    const int box = blockIdx.x / parts, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int bins = out.size[2] * out.size[3], across = (bins + TILE_BINS - 1) / TILE_BINS;
    if (threadIdx.x == 0) region = region_of(boxes + 5 * (i64)box, maps, out, pooling);
    for (int part = blockIdx.x % parts; part / across * 32 * SHARE < out.size[1]; part += parts) {
        const int first = part / across * 32 * SHARE, start = part % across * TILE_BINS, length = min(bins - start, TILE_BINS);
        __syncthreads();
        for (int bin = warp; bin < length; bin += THREADS / 32) {
            const int i = (start + bin) / out.size[3], j = (start + bin) % out.size[3];
            average_bin(maps.level[region.level], region, i, j, first + lane, 32, pooling, out,
                        [&](int k, int, Real value) { tile[32 * k + lane][bin] = value; });
        }
        __syncthreads();
        const i64 corner = place(out, box, first, (start + lane) / out.size[3], (start + lane) % out.size[3]);
        for (int c = warp; c < min(out.size[1] - first, 32 * SHARE) && lane < length; c += THREADS / 32) {
            *real_at(corner + c * out.stride[1]) = tile[c][lane];
        }
    }
}

// Adds to `out`, which is zero and shaped like `maps`, in whatever order the threads come.
KERNEL roi_scatter(BY_VALUE Maps maps, const Real* boxes, BY_VALUE Pooling pooling, int parts, BY_VALUE Tensor gradient,
                   BY_VALUE Tensor peaks, BY_VALUE Maps out) {
    for_bins(out, boxes, gradient, pooling, parts, [&](int box, const Region& region, int i, int j, int first, int step) {
        if (region.image < 0) return;
        const Tensor& map = out.level[region.level];
        if (pooling.kind == PoolKind::MAX) {
#pragma unroll 1
            for (int c = first; c < gradient.size[1]; c += step) {
                const Peak peak = known_peak(peaks, maps.level[region.level], region, box, c, i, j, pooling);
                if (peak.y < 0) continue;
                add_at(place(map, region.image, c, peak.y, peak.x), value_at(place(gradient, box, c, i, j)));
            }
            return;
        }
        Real given[SHARE] = {};
        FOR_SHARE(k, c, first, step, gradient.size[1]) given[k] = value_at(place(gradient, box, c, i, j));
        const i64 plane = place(map, region.image, source_channel(first, i, j, gradient, pooling), 0, 0);
        const i64 jump = source_channel(step, 0, 0, gradient, pooling) * map.stride[1];
        for_taps(region.y, i, pooling, [&](int y, Real down) {
            for_taps(region.x, j, pooling, [&](int x, Real across) {
                i64 at = plane + y * map.stride[2] + x * map.stride[3];
                FOR_SHARE(k, c, first, step, gradient.size[1]) add_at(at, down * across * given[k]), at += jump;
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

DEVICE bool reaches(const Side& side, int bins, int first) {
    const Real end = side.start + bins * side.bin, slack = 3 + fabs(side.start) * 1e-6f + fabs(end) * 1e-6f;
    return first + SIDE + slack >= smaller(side.start, end) && first - slack <= larger(side.start, end);
}

// Adds one box's share of the gradient of pixel (y, x) to `sums`, which are for the channels from `first` on.
DEVICE void add_share(Real (&sums)[SHARE], const Tensor& map, const Region& region, const Tensor& gradient,
                      const Tensor& peaks, int box, int first, int y, int x, const Pooling& pooling) {
    const int rows = gradient.size[2], columns = gradient.size[3];
    Real own[SHARE] = {};
#pragma unroll 1
    for (int i = 0; i < rows; ++i) {
        const Real down = weight_of(region.y, i, y, pooling);
#pragma unroll 1
        for (int j = 0; down != 0 && j < columns; ++j) {
            const Real weight = down * weight_of(region.x, j, x, pooling);
#pragma unroll 1
            for (int c = first; weight != 0 && c < min(first + SHARE, map.size[1]); ++c) {
                if (by_position(pooling) && c % (rows * columns) != i * columns + j) continue;
                if (pooling.kind == PoolKind::MAX) {
                    const Peak peak = known_peak(peaks, map, region, box, c, i, j, pooling);
                    if (peak.y != y || peak.x != x) continue;
                }
                const Real given = value_at(place(gradient, box, by_position(pooling) ? c / (rows * columns) : c, i, j));
                const Real share = pooling.kind == PoolKind::MAX ? given : weight * given;
                FOR_SHARE(k, channel, first, 1, c + 1) if (channel == c) own[k] += share;
            }
        }
    }
    FOR_SHARE(k, c, first, 1, map.size[1]) sums[k] += own[k];
}

// The same gradient for one level with the same bits every time, and no scratch: each element sums its boxes in order.
// `parts` blocks share an image. Each has a square of a few channels, and first sifts out the boxes that miss it.
KERNEL roi_gather(BY_VALUE Maps maps, const Real* boxes, BY_VALUE Pooling pooling, int level, int parts,
                  BY_VALUE Tensor gradient, BY_VALUE Tensor peaks, BY_VALUE Tensor out) {
    static_assert(SIDE * SIDE == THREADS, "a thread for each pixel");
    __shared__ Region regions[THREADS];
    __shared__ u32 near[THREADS / 32];
    const int image = blockIdx.x / parts, part = blockIdx.x % parts;
    const int across = (out.size[3] + SIDE - 1) / SIDE, down = (out.size[2] + SIDE - 1) / SIDE;
    const int top = part / across % down * SIDE, left = part % across * SIDE, first = part / across / down * SHARE;
    const int y = top + threadIdx.x / SIDE, x = left + threadIdx.x % SIDE;
    const bool is_inside = y < out.size[2] && x < out.size[3];
    Real sums[SHARE] = {};
    for (int start = 0; start < gradient.size[0]; start += THREADS) {
        bool is_near = false;
        if ((int)threadIdx.x < gradient.size[0] - start) {
            const Region& own = regions[threadIdx.x] = region_of(boxes + 5 * (i64)(start + threadIdx.x), maps, gradient, pooling);
            is_near = own.image == image && own.level == level && reaches(own.y, gradient.size[2], top) &&
                      reaches(own.x, gradient.size[3], left);
        }
        const u32 votes = __ballot_sync(~0u, is_near);
        if (threadIdx.x % 32 == 0) near[threadIdx.x / 32] = votes;
        __syncthreads();
#pragma unroll 1
        for (int word = 0; word < THREADS / 32 && is_inside; ++word) {
#pragma unroll 1
            for (u32 bits = near[word]; bits; bits &= bits - 1) {
                const int k = word * 32 + __popc((bits & (0u - bits)) - 1);
                add_share(sums, maps.level[level], regions[k], gradient, peaks, start + k, first, y, x, pooling);
            }
        }
        __syncthreads();
    }
    if (is_inside) {
        FOR_SHARE(k, c, first, 1, out.size[1]) *real_at(place(out, image, c, y, x)) = sums[k];
    }
}
