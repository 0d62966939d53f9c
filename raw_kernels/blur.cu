// A separable filter with mirrored edges, then all that `gather` does.
//
// The settings are the x and y radii, then 2 * radius + 1 weights for x, and as many for y. A block makes a TILE x TILE
// piece, from BAND lines at a time: the horizontal pass writes them to shared memory, and the vertical pass adds them
// into registers. So shared memory is the same at any radius.
#include "pointwise.cuh"

constexpr int TILE = 32, BAND = 64;
constexpr int WARPS = THREADS / 32, QUADS_ACROSS = TILE / QUAD;
static_assert(TILE == 32 && QUADS_ACROSS * TILE == THREADS, "a warp spans a tile, and each thread ends with one quad");

constexpr int TAPS = 32;  // that a warp loads the pixels for at once

struct Shared {
    Packet<float> band[BAND][GROUP][QUADS_ACROSS];
    Packet<float> pixels[WARPS][TILE + TAPS];  // of each warp's line, with all their channels
    Row row;
    // The tile, and the source lines that it needs. They are read at each use, which leaves the registers to the pixels.
    volatile int tile, top, left, channel, first_line, end_line;
};

// A warp takes one line at a time, and loads each pixel once. If TAPS are too few, the sums wait in the band for more.
// CHANNELS is 3 for uint8 RGB, and else GROUP.
template <int CHANNELS, typename Load>
DEVICE void horizontal_pass(Shared& shared, const int* __restrict__ programs, int first, Load load) {
    const Row& row = shared.row;
    const Arguments a = {programs + row.settings, 0};
    const int column = thread() % 32, channel = CHANNELS == 3 ? 0 : shared.channel, radius = a.words[0];
    const int x = content_at(row.x, row.border, shared.left + column), end = min(first + BAND, (int)shared.end_line);
    const int channels = CHANNELS == 3 ? 3 : row.source_channels - channel;
    Packet<float>* pixels = shared.pixels[thread() / 32];
    int lowest = x == OUTSIDE ? row.x.size : x, highest = x;
    for (int distance = 16; distance; distance /= 2) {
        lowest = min(lowest, __shfl_xor_sync(~0u, lowest, distance));
        highest = max(highest, __shfl_xor_sync(~0u, highest, distance));
    }
#pragma unroll 1
    for (int done = 0; done <= 2 * radius; done += TAPS) {
        const int taps = min(2 * radius + 1 - done, TAPS), count = highest == OUTSIDE ? 0 : highest - lowest + taps;
        const int leftmost = lowest - radius + done + column;
        const int sources[2] = {reflect(leftmost, row.x.size), reflect(leftmost + 32, row.x.size)};
#pragma unroll 1
        for (int line = first + thread() / 32; line < end; line += WARPS) {
            const i64 apart = row.source_channel_stride;
            const i64 start = row.source + channel * apart + reflect(line, row.y.size) * row.y.source_stride;
#pragma unroll
            for (int k = 0; k < 2; ++k) {
                if (column + 32 * k >= count) continue;
                const i64 pixel = start + sources[k] * row.x.source_stride;
                Packet<float> values = {};
                FOR_CHANNELS(c, channels) values.lane[c] = load(pixel + c * apart);
                pixels[column + 32 * k] = values;
            }
            __syncwarp();
            const auto in_band = [&](int c) -> float& {
                return shared.band[line - first][c][thread() % 32 / QUAD].lane[thread() % QUAD];
            };
            Pixel sum = {};
            if (done) FOR_CHANNELS(c, CHANNELS) sum[c] = in_band(c);
#pragma unroll 4
            for (int tap = 0; tap < (x == OUTSIDE ? 0 : taps); ++tap) {
                const Packet<float> values = pixels[x - lowest + tap];
                FOR_CHANNELS(c, CHANNELS) sum[c] += values.lane[c] * a[2 + done + tap];
            }
            FOR_CHANNELS(c, CHANNELS) in_band(c) = sum[c];
            __syncwarp();
        }
    }
}

template <int CHANNELS>
DEVICE void vertical_pass(const Shared& shared, const int* __restrict__ programs, int first, Quad& quad) {
    const Row& row = shared.row;
    const Arguments a = {programs + row.settings, 0};
    const int y = content_at(row.y, row.border, shared.top + thread() / QUADS_ACROSS), radius = a.words[1];
    const int end = min(first + BAND, (int)shared.end_line);
    const int channels = CHANNELS == 3 ? 3 : row.source_channels - shared.channel;
    if (y == OUTSIDE) return;
    const int top = max(first, y - radius), count = min(end, y + radius + 1) - top, column = thread() % QUADS_ACROSS;
    const Arguments weights = {a.words + 3 + 2 * a.words[0] + top - (y - radius), 0};
#pragma unroll 2
    for (int k = 0; k < count; ++k) {
        FOR_CHANNELS(c, channels) {
            const Packet<float> packet = shared.band[top - first + k][c][column];
            FOR_PIXELS(p) quad.value[c][p] += packet.lane[p] * weights[k];
        }
    }
}

DEVICE void blur_quad(Shared& shared, const int* __restrict__ programs, Quad& quad) {
    const Row& row = shared.row;
    for (int first = shared.first_line; first < shared.end_line; first += BAND) {
        const bool is_rgb = row.source_element == Element::UINT8 && row.source_channels == 3;
        if (is_rgb) {
            horizontal_pass<3>(shared, programs, first, [](i64 at) { return (float)read<u8>(at); });
        } else {
            horizontal_pass<GROUP>(shared, programs, first, [&](i64 at) { return load_float(at, row.source_element); });
        }
        __syncthreads();
        if (is_rgb) {
            vertical_pass<3>(shared, programs, first, quad);
        } else {
            vertical_pass<GROUP>(shared, programs, first, quad);
        }
        __syncthreads();
    }
}

// One thread calls it.
DEVICE void enter_tile(Shared& shared, const int* __restrict__ programs, int tile) {
    const Row& row = shared.row;
    const int across = ceil_div(row.x.length, TILE), down = ceil_div(row.y.length, TILE);
    const int top = tile / across % down * TILE;
    shared.tile = tile, shared.top = top, shared.left = tile % across * TILE;
    shared.channel = tile / (across * down) * GROUP;
    const int one_end = on_canvas(row.y, top), other_end = on_canvas(row.y, top + TILE - 1);
    const int low = max(min(one_end, other_end), row.y.used_low);
    const int high = min(max(one_end, other_end) + 1, row.y.used_high), radius = programs[row.settings + 1];
    shared.first_line = low - radius, shared.end_line = low < high ? high + radius : low - radius;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
blur(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    __shared__ Shared shared;
    const Share share = share_of_block(blocks_per_row);
    const Row& row = shared.row;
    copy_to_shared(shared.row, rows[share.row]);
    if (thread() == 0) shared.tile = share.first_tile - blocks_per_row;
    while (true) {
        __syncthreads();
        if (thread() == 0) enter_tile(shared, programs, shared.tile + blocks_per_row);
        __syncthreads();
        if (shared.channel >= row.target_channels) return;
        Quad quad = {};
        blur_quad(shared, programs, quad);
        quad.y = shared.top + thread() / QUADS_ACROSS, quad.x = shared.left + thread() % QUADS_ACROSS * QUAD;
        quad.channel = shared.channel;
        if (quad.y < row.y.length && quad.x < row.x.length) finish(row, programs, quad);
    }
}
