// `resample` for uint8 RGB rows with no border whose program treats each value alone.
//
// A warp makes a tile of 32 columns. Each thread walks down one column: it blends each source line across once, and
// keeps its last lines in a ring for the vertical pass. So the loop has no barrier, at any scale.
#include "filters.cuh"
#include "rgb.cuh"
#include "weights.cuh"

constexpr int RING = 16;  // lines; a shrink that needs more blends some of them twice
constexpr int HELD_TAPS = 4;

struct Shared {
    Row row;
    Levels levels;
    u32 ring[RING][THREADS];
    volatile bool is_usual;
    const int *volatile across, *volatile down;  // the row's weights; kept here for want of registers
};

// Pillow's sum: 22-bit weights, rounded and clamped after each pass.
struct Sum {
    int red = 1 << (WEIGHT_BITS - 1), green = red, blue = red;

    DEVICE void add(u32 pixel, int weight) {
        red += (int)(pixel & 255) * weight, green += (int)__byte_perm(pixel, 0, 0x4441) * weight;
        blue += (int)__byte_perm(pixel, 0, 0x4442) * weight;
    }
    DEVICE u32 pixel() const {
        return to_byte(red >> WEIGHT_BITS) | to_byte(green >> WEIGHT_BITS) << 8 | to_byte(blue >> WEIGHT_BITS) << 16;
    }
};

// One output column's taps. The first weights stay in registers, which is all of them for most crops of photos.
struct Column {
    i64 source;  // its first tap, in line 0
    const int* weights;
    int taps, held[HELD_TAPS];
};

DEVICE u32 blend_line(const Row& row, const Column& column, int line, Loads loads) {
    const i64 stride = row.x.source_stride;
    i64 at = column.source + line * row.y.source_stride;
    Sum sum;
    const auto add_four = [&](int count, const int (&weights)[HELD_TAPS]) {
        u32 pixels[4];
        if (loads == Loads::WORDS) {
            FOR_PIXELS(p) pixels[p] = p < count ? read<u32>(at + p * stride) : 0;
        } else if (loads == Loads::PACKED) {
            read_packed(at, count, pixels);
        } else {
            FOR_PIXELS(p) pixels[p] = p < count ? pixel_from_bytes(at + p * stride, row.source_channel_stride) : 0;
        }
        FOR_PIXELS(p) sum.add(pixels[p], weights[p]);
    };
    add_four(column.taps, column.held);
#pragma unroll 1
    for (int k = HELD_TAPS; k < column.taps; k += HELD_TAPS) {
        int weights[HELD_TAPS];
        FOR_PIXELS(p) weights[p] = k + p < column.taps ? __ldg(column.weights + (i64)(k + p) * row.x.length) : 0;
        at += HELD_TAPS * stride;
        add_four(column.taps - k, weights);
    }
    return sum.pixel();
}

DEVICE void store_value(Element element, i64 address, float value) {
    if (element == Element::FLOAT32) {
        write<float>(address, value);
    } else if (element == Element::UINT8) {
        write<u8>(address, (u8)(int)value);
    } else {
        write<u16>(address, element == Element::FLOAT16 ? __half_as_ushort(__float2half_rn(value)) : __float_as_uint(value) >> 16);
    }
}

// All the warp calls it. With channels last, the lanes trade values so that each store is contiguous.
DEVICE void store_line(const Row& row, const Levels& levels, int y, int left, u32 pixel) {
    const int lane = thread() % 32;
    const i64 x_stride = row.x.target_stride, channel_stride = row.target_channel_stride;
    const i64 line = row.target + y * row.y.target_stride;
    const bool is_interleaved = x_stride == 3 * channel_stride;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
        const int from = is_interleaved ? (32 * k + lane) / 3 : lane, c = is_interleaved ? (32 * k + lane) % 3 : k;
        const u32 level = (is_interleaved ? __shfl_sync(~0u, pixel, from) : pixel) >> 8 * c & 255;
        if (left + from < row.x.length) {
            store_value(row.target_element, line + (left + from) * x_stride + c * channel_stride, levels[c][level]);
        }
    }
}

// `top` counts in the order of the canvas, so that the source lines only ever go down.
DEVICE void make_tile(Shared& shared, int top, int left) {
    const Row& row = shared.row;
    const Weights<const int> across = {shared.across, row.x.length}, down = {shared.down, row.y.length};
    const int x = min(left + (int)thread() % 32, row.x.length - 1), i = row.x.step > 0 ? x : row.x.length - 1 - x;
    Column column = {row.source + __ldg(across.firsts() + i) * row.x.source_stride, across.tap(0) + i, __ldg(across.counts() + i)};
    FOR_PIXELS(p) column.held[p] = p < column.taps ? __ldg(across.tap(p) + i) : 0;
    const Loads usual = row.x.source_stride == -3 ? Loads::BYTES : loads_for(row);
    const int first_line = __ldg(down.firsts());
    const int last_line = __ldg(down.firsts() + (down.length - 1)) + __ldg(down.counts() + (down.length - 1)) - 1;

    int end_of_ring = 0;
#pragma unroll 1
    for (int y = top; y < min(top + TILE_ROWS, down.length); ++y) {
        const int first = __ldg(down.firsts() + y), taps = __ldg(down.counts() + y);
        Sum sum;
#pragma unroll 1
        for (int k = 0; k < taps; ++k) {
            const int line = first + k;
            u32& kept = shared.ring[(u32)line % RING][thread()];
            u32 pixel;
            if (line < end_of_ring && line >= end_of_ring - RING) {
                pixel = kept;
            } else {
                pixel = blend_line(row, column, line, line > first_line && line < last_line ? usual : Loads::BYTES);
                if (line >= end_of_ring) kept = pixel, end_of_ring = line + 1;
            }
            sum.add(pixel, __ldg(down.tap(k) + y));
        }
        store_line(row, shared.levels, row.y.step > 0 ? y : down.length - 1 - y, left, sum.pixel());
    }
}

// The usual tile: decoded RGBx in, float32 out, and taps that fit the ring. It keeps its addresses from line to line.
DEVICE void make_usual_tile(Shared& shared, int top, int left) {
    const Row& row = shared.row;
    const Weights<const int> across = {shared.across, row.x.length}, down = {shared.down, row.y.length};
    const int lane = thread() % 32, rows = min(down.length - top, TILE_ROWS), own_y = top + min(lane, rows - 1);
    const int own_first = __ldg(down.firsts() + own_y), own_taps = __ldg(down.counts() + own_y);  // a line for each lane
    const int x = min(left + lane, across.length - 1), i = row.x.step > 0 ? x : across.length - 1 - x;
    Column column = {row.source + 4ll * __ldg(across.firsts() + i), across.tap(0) + i, __ldg(across.counts() + i)};
    FOR_PIXELS(p) column.held[p] = p < column.taps ? __ldg(across.tap(p) + i) : 0;
    const int first_line = __ldg(down.firsts());
    const int last_line = __ldg(down.firsts() + (down.length - 1)) + __ldg(down.counts() + (down.length - 1)) - 1;
    i64 target = row.target + (row.y.step > 0 ? top : down.length - 1 - top) * row.y.target_stride + x * row.x.target_stride;
    const int* weights = down.tap(0) + top;
    u32* ring = &shared.ring[0][thread()];
    int line = 0;
#pragma unroll 1
    for (int y = 0; y < rows; ++y, ++weights, target += row.y.step * row.y.target_stride) {
        const int first = __shfl_sync(~0u, own_first, y), end = first + __shfl_sync(~0u, own_taps, y);
#pragma unroll 1
        for (line = max(line, first); line < end; ++line) {
            const u32* pixels = reinterpret_cast<const u32*>(column.source + line * row.y.source_stride);
            Sum sum;
            if (line > first_line && line < last_line) {
                FOR_PIXELS(p) sum.add(p < column.taps ? __ldg(pixels + p) : 0, column.held[p]);
#pragma unroll 2
                for (int k = HELD_TAPS; k < column.taps; ++k) sum.add(__ldg(pixels + k), __ldg(column.weights + (i64)k * across.length));
            } else {
#pragma unroll 1
                for (int k = 0; k < column.taps; ++k) sum.add(pixel_from_bytes((i64)(pixels + k), 1), __ldg(column.weights + (i64)k * across.length));
            }
            ring[(u32)line % RING * THREADS] = sum.pixel();
        }
        Sum sum;
        const int* weight = weights;
#pragma unroll 1
        for (int at = first; at < end; ++at, weight += down.length) sum.add(ring[(u32)at % RING * THREADS], __ldg(weight));
        if (left + lane >= across.length) continue;
        write<float>(target, shared.levels[0][to_byte(sum.red >> WEIGHT_BITS)]);
        write<float>(target + row.target_channel_stride, shared.levels[1][to_byte(sum.green >> WEIGHT_BITS)]);
        write<float>(target + 2 * row.target_channel_stride, shared.levels[2][to_byte(sum.blue >> WEIGHT_BITS)]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
resize_rgb(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row,
           const i64* __restrict__ starts, const int* __restrict__ words) {
    __shared__ Shared shared;
    const Share share = share_of_block(blocks_per_row);
    copy_to_shared(shared.row, rows[share.row]);
    if (thread() == 0) shared.across = words + starts[2ll * share.row], shared.down = words + starts[2ll * share.row + 1];
    __syncthreads();
    tabulate(shared.row, programs, shared.levels);
    if (thread() == 0) {
        const Row& row = shared.row;
        const int radius = row.filter == Filter::LANCZOS ? 3 : row.filter == Filter::CUBIC || row.filter == Filter::SHARP_CUBIC ? 2 : 1;
        const bool fits = 2ll * radius * row.y.size <= (RING - 2ll) * row.y.resized;
        shared.is_usual = fits && row.target_element == Element::FLOAT32 && loads_for(row) == Loads::WORDS && row.x.source_stride == 4;
    }
    __syncthreads();
    constexpr int WARPS = THREADS / 32;
    for (int tile = share.first_tile * WARPS + thread() / 32;; tile += blocks_per_row * WARPS) {
        const int across = ceil_div(shared.row.x.length, 32), top = tile / across * TILE_ROWS;
        if (top >= shared.row.y.length) return;
        if (shared.is_usual) make_usual_tile(shared, top, tile % across * 32); else make_tile(shared, top, tile % across * 32);
    }
}
