// `resample` for uint8 RGB rows with no border.
//
// A warp makes a tile of 32 columns, four lines at a time. First each lane takes a column, and blends across the source
// lines that those need, into a ring of lines. Then each lane blends a quad down from the ring. So the loop has no
// barrier, at any scale.
#include "filters.cuh"
#include "rgb.cuh"
#include "weights.cuh"

constexpr int WARPS = THREADS / 32, QUADS_ACROSS = 32 / QUAD;
constexpr int STEP = 32 / QUADS_ACROSS;  // lines
constexpr int RING = 16;                 // lines; a shrink that needs more blends some of them twice

using Ring = u32[RING][32];

// A warp's tile. Its lines count in the order of the canvas, so that the source lines only ever go down.
struct Tile {
    int number, left, bottom;
};

// Whatever is not about one pixel is read from here at each use, which leaves the registers to the pixels.
struct Shared {
    Row row;
    Levels levels;
    alignas(16) Ring rings[WARPS];
    const int *volatile across, *volatile down;  // the row's weights
    volatile int first_line, last_line;          // of the source, that the row reads
    volatile int tile_lines;
    volatile bool is_tabulated, has_words;
    volatile Tile tiles[WARPS];
    volatile int tops[THREADS];  // of the four lines in hand; each thread has its own copy
};

// Pillow's sum: 22-bit weights, rounded and clamped after each pass.
struct Sum {
    int channel[3] = {1 << (WEIGHT_BITS - 1), 1 << (WEIGHT_BITS - 1), 1 << (WEIGHT_BITS - 1)};

    DEVICE void add(u32 pixel, int weight) { FOR_CHANNELS(c, 3) channel[c] += byte_in(pixel, c) * weight; }
    DEVICE u32 level(int c) const { return to_byte(channel[c] >> WEIGHT_BITS); }
    DEVICE u32 pixel() const { return level(0) + (level(1) << 8) + (level(2) << 16); }
};

// One output column's taps. The first weights stay in registers, which is all of them for most crops of photos.
constexpr int HELD_TAPS = 6;
struct Column {
    i64 source;  // its first tap, in line 0
    int index, taps, held[HELD_TAPS];
};

DEVICE Weights<const int> weights_across(const Shared& shared) { return {shared.across, shared.row.x.length}; }

DEVICE Column column_at(const Shared& shared, int x) {
    const Axis& axis = shared.row.x;
    const Weights<const int> across = weights_across(shared);
    const int i = axis.step > 0 ? min(x, axis.length - 1) : max(axis.length - 1 - x, 0);
    const i64 source = shared.row.source + __ldg(across.firsts() + i) * axis.source_stride;
    Column column = {source, i, __ldg(across.counts() + i)};
#pragma unroll
    for (int k = 0; k < HELD_TAPS; ++k) column.held[k] = k < column.taps ? __ldg(across.tap(k) + i) : 0;
    return column;
}

// One line's taps, for pixels that are STRIDE bytes apart. `load` gives the pixel at an address.
template <int STRIDE, typename Load>
DEVICE u32 blend_neighbours(const Shared& shared, const Column& column, i64 at, Load load) {
    Sum sum;
    const auto add_held = [&](int first, int end) {
#pragma unroll
        for (int k = first; k < end; ++k) sum.add(k < column.taps ? load(at + k * STRIDE) : 0, column.held[k]);
    };
    add_held(0, HELD_TAPS / 2);
    if (column.taps > HELD_TAPS / 2) add_held(HELD_TAPS / 2, HELD_TAPS);
    if (column.taps > HELD_TAPS) {
        const Weights<const int> across = weights_across(shared);
        const int* weight = across.tap(HELD_TAPS) + column.index;
        at += HELD_TAPS * STRIDE;
#pragma unroll 1
        for (int left = column.taps - HELD_TAPS; left > 0; left -= 2, weight += 2 * across.length, at += 2 * STRIDE) {
            sum.add(load(at), __ldg(weight));
            sum.add(left > 1 ? load(at + STRIDE) : 0, left > 1 ? __ldg(weight + across.length) : 0);
        }
    }
    return sum.pixel();
}

// The same for any strides.
DEVICE u32 blend_strided(const Shared& shared, const Column& column, i64 at) {
    const Row& row = shared.row;
    Sum sum;
    const int* weight = weights_across(shared).tap(0) + column.index;
#pragma unroll 1
    for (int k = 0; k < column.taps; ++k, weight += row.x.length, at += row.x.source_stride) {
        FOR_CHANNELS(c, 3) sum.channel[c] += read<u8>(at + c * row.source_channel_stride) * __ldg(weight);
    }
    return sum.pixel();
}

// Blends source lines [line, end) across.
DEVICE void fill_ring(const Shared& shared, const Column& column, int line, int end, Ring& ring) {
    const Row& row = shared.row;
    const auto for_each_line = [&](auto blend) {
        u32* own = ring[0] + thread() % 32;
        const i64 pitch = row.y.source_stride;
#pragma unroll 1
        for (i64 at = column.source + line * pitch; line < end; ++line, at += pitch) {
            own[(u32)line % RING * 32] = blend(at);
        }
    };
    // A pixel's word has a fourth byte, which in the first and last lines may lie outside the image.
    if (shared.has_words && line > shared.first_line && end <= shared.last_line) {
        for_each_line([&](i64 at) { return blend_neighbours<4>(shared, column, at, read<u32>); });
    } else if (row.x.source_stride == 3 && row.source_channel_stride == 1) {  // as nvJPEG decodes
        const auto load = [](i64 at) { return pixel_from_bytes(at, 1); };
        for_each_line([&](i64 at) { return blend_neighbours<3>(shared, column, at, load); });
    } else {
        for_each_line([&](i64 at) { return blend_strided(shared, column, at); });
    }
}

// The quad of line `y`. The warp's lines ascend, and the ring has the source lines before `end_of_ring`.
DEVICE void blend_down(Shared& shared, const Column& column, int y, int& end_of_ring, Sum (&sums)[QUAD]) {
    const Weights<const int> down = {shared.down, shared.row.y.length};
    const int first = __ldg(down.firsts() + y), end = first + __ldg(down.counts() + y);
    const int lowest = __shfl_sync(~0u, first, 0), highest = __shfl_sync(~0u, end, 31);
    if (end_of_ring < lowest || end_of_ring > lowest + RING) end_of_ring = lowest;
    for (int kept = lowest; kept < highest; kept = end_of_ring) {
        const int filled = min(kept + RING, highest);
        fill_ring(shared, column, end_of_ring, filled, shared.rings[thread() / 32]);
        end_of_ring = filled;
        __syncwarp();
        const auto own = reinterpret_cast<const Packet<u32>*>(shared.rings[thread() / 32]) + thread() % QUADS_ACROSS;
        const Weights<const int> reread = {shared.down, shared.row.y.length};
        const int* weight = reread.tap(max(kept - first, 0)) + y;
#pragma unroll 1
        for (int line = max(first, kept); line < min(end, filled); ++line, weight += reread.length) {
            const Packet<u32> pixels = own[(u32)line % RING * QUADS_ACROSS];
            FOR_PIXELS(p) sums[p].add(pixels.lane[p], __ldg(weight));
        }
        __syncwarp();
    }
}

DEVICE void make_tile(Shared& shared, const int* __restrict__ programs) {
    const Row& row = shared.row;
    const auto own_tile = [&]() -> volatile Tile& { return shared.tiles[thread() / 32]; };
    const auto own_line = [&] { return shared.tops[thread()] + (int)(thread() % 32 / QUADS_ACROSS); };
    const auto own_column = [&] { return column_at(shared, own_tile().left + thread() % 32); };
    Column column = own_column();
#pragma unroll 1
    for (int end_of_ring = 0; shared.tops[thread()] < own_tile().bottom;) {
        Sum sums[QUAD];
        if (ALL_OPS) column = own_column();  // The longer programs need its registers.
        blend_down(shared, column, min(own_line(), own_tile().bottom - 1), end_of_ring, sums);
        const int y = own_line();
        shared.tops[thread()] = shared.tops[thread()] + STEP;
        Quad quad = {};
        quad.y = row.y.step > 0 ? y : row.y.length - 1 - y, quad.x = own_tile().left + thread() % QUADS_ACROSS * QUAD;
        if (y >= own_tile().bottom || quad.x >= row.x.length) continue;
        if (!ALL_OPS || shared.is_tabulated) {
            FOR_CHANNELS(c, 3) FOR_PIXELS(p) quad.value[c][p] = shared.levels[c][sums[p].level(c)];
        } else {
            FOR_CHANNELS(c, 3) FOR_PIXELS(p) quad.value[c][p] = (float)sums[p].level(c);
            run_program(row, programs, quad);
        }
        CUTS ? store_pieces(row, quad) : store(row, quad);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
resize_rgb(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row,
           const Resizing* __restrict__ resizings, const int* __restrict__ words) {
    __shared__ Shared shared;
    const Share share = share_of_block(blocks_per_row);
    const Row& row = rows[share.row];
    const Resizing& resizing = resizings[share.row];
    const i64 tiles = (i64)ceil_div(row.x.length, 32) * ceil_div(row.y.length, resizing.tile_lines);
    if (share.first_tile * WARPS >= tiles) return;
    copy_to_shared(shared.row, row);
    if (thread() == THREADS - 1) {
        const Weights<const int> down = {words + resizing.weights[1], row.y.length};
        shared.across = words + resizing.weights[0], shared.down = down.words;
        shared.first_line = down.firsts()[0];
        shared.last_line = down.firsts()[down.length - 1] + down.counts()[down.length - 1] - 1;
        shared.tile_lines = resizing.tile_lines, shared.is_tabulated = resizing.is_tabulated;
        shared.has_words = loads_for(row) == Loads::WORDS && row.x.source_stride == 4;
    }
    __syncthreads();
    if (shared.is_tabulated) tabulate(shared.row, programs, shared.levels);
    __syncthreads();
    for (int number = share.first_tile * WARPS + thread() / 32;;) {
        volatile Tile& tile = shared.tiles[thread() / 32];
        const int across = ceil_div(shared.row.x.length, 32), top = number / across * shared.tile_lines;
        if (top >= shared.row.y.length) return;
        if (thread() % 32 == 0) {
            tile.number = number, tile.left = number % across * 32;
            tile.bottom = min(top + shared.tile_lines, shared.row.y.length);
        }
        shared.tops[thread()] = top;
        __syncwarp();
        make_tile(shared, programs);
        number = shared.tiles[thread() / 32].number + blocks_per_row * WARPS;
        __syncwarp();
    }
}
