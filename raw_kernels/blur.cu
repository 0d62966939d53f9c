// A separable filter with mirrored edges, then all that `gather` does.
//
// The settings are the x and y radii, then 2 * radius + 1 weights for x, and as many for y. A block makes a TILE x TILE
// piece, from BAND lines at a time: the horizontal pass writes them to shared memory, and the vertical pass adds them
// into registers. So shared memory is the same at any radius.
#include "pointwise.cuh"

constexpr int TILE = 32, BAND = 64;
constexpr int WARPS = THREADS / 32, QUADS_ACROSS = TILE / QUAD;
static_assert(TILE == 32 && QUADS_ACROSS * TILE == THREADS, "a warp spans a tile, and each thread ends with one quad");

using Band = Packet<float>[BAND][GROUP][QUADS_ACROSS];

// The pixels that a warp's columns read for TAPS taps, each with all its channels.
constexpr int TAPS = 32;
using Line = Packet<float>[TILE + TAPS];

// A warp takes one line at a time. It loads each pixel once, into `pixels`.
template <typename Load>
DEVICE void horizontal_pass(const Row& row, Arguments a, Band& band, Line& pixels, int x, int first, int end,
                            int channel, Load load) {
    const int column = thread() % 32, channels = row.source_channels - channel, radius = a.words[0];
    const i64 corner = row.source + channel * row.source_channel_stride;
    int lowest = x == OUTSIDE ? row.x.size : x, highest = x;
    for (int distance = 16; distance; distance /= 2) {
        lowest = min(lowest, __shfl_xor_sync(~0u, lowest, distance));
        highest = max(highest, __shfl_xor_sync(~0u, highest, distance));
    }
#pragma unroll 1
    for (int line = first + thread() / 32; line < end; line += WARPS) {
        const i64 start = corner + reflect(line, row.y.size) * row.y.source_stride;
        Pixel sum = {};
#pragma unroll 1
        for (int done = 0; done <= 2 * radius && highest != OUTSIDE; done += TAPS) {
            const int taps = min(2 * radius + 1 - done, TAPS);
#pragma unroll 1
            for (int k = column; k < highest - lowest + taps; k += 32) {
                const i64 pixel = start + reflect(lowest - radius + done + k, row.x.size) * row.x.source_stride;
                Packet<float> values = {};
                FOR_CHANNELS(c, channels) values.lane[c] = load(pixel + c * row.source_channel_stride);
                pixels[k] = values;
            }
            __syncwarp();
#pragma unroll 4
            for (int tap = 0; tap < (x == OUTSIDE ? 0 : taps); ++tap) {
                const Packet<float> values = pixels[x - lowest + tap];
                FOR_CHANNELS(c, GROUP) sum[c] += values.lane[c] * a[2 + done + tap];
            }
            __syncwarp();
        }
        FOR_CHANNELS(c, channels) band[line - first][c][column / QUAD].lane[column % QUAD] = sum[c];
    }
}

DEVICE void vertical_pass(const Row& row, Arguments a, const Band& band, int first, int end, Quad& quad) {
    const int y = content_at(row.y, row.border, quad.y), radius = a.words[1];
    if (y == OUTSIDE) return;
#pragma unroll 1
    for (int line = max(first, y - radius); line < min(end, y + radius + 1); ++line) {
        const float weight = a[3 + 2 * a.words[0] + line - y + radius];
        FOR_CHANNELS(c, row.source_channels - quad.channel) {
            const Packet<float> packet = band[line - first][c][threadIdx.x % QUADS_ACROSS];
            FOR_PIXELS(p) quad.value[c][p] += packet.lane[p] * weight;
        }
    }
}

static DEVICE void blur_quad(const Row& row, Arguments a, Band& band, int top, int left, Quad& quad) {
    __shared__ Line lines[WARPS];
    const int one_end = on_canvas(row.y, top), other_end = on_canvas(row.y, top + TILE - 1);
    const int low = max(min(one_end, other_end), row.y.used_low);
    const int high = min(max(one_end, other_end) + 1, row.y.used_high);
    const int x = content_at(row.x, row.border, left + threadIdx.x % 32), last = high + a.words[1];
    for (int first = low - a.words[1]; first < last && low < high; first += BAND) {
        const int end = min(first + BAND, last);
        if (row.source_element == Element::UINT8) {
            const auto load = [](i64 at) { return (float)read<u8>(at); };
            horizontal_pass(row, a, band, lines[thread() / 32], x, first, end, quad.channel, load);
        } else {
            const auto load = [&](i64 at) { return load_float(at, row.source_element); };
            horizontal_pass(row, a, band, lines[thread() / 32], x, first, end, quad.channel, load);
        }
        __syncthreads();
        vertical_pass(row, a, band, first, end, quad);
        __syncthreads();
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
blur(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    __shared__ Band band;
    __shared__ Row row;
    const Share share = share_of_block(blocks_per_row);
    copy_to_shared(row, rows[share.row]);
    __syncthreads();
    for (int tile = share.first_tile;; tile += blocks_per_row) {
        const int across = ceil_div(row.x.length, TILE), down = ceil_div(row.y.length, TILE);
        if (tile >= across * down * channel_groups(row)) return;
        const int top = tile / across % down * TILE, left = tile % across * TILE;
        Quad quad = {};
        quad.y = top + threadIdx.x / QUADS_ACROSS, quad.x = left + threadIdx.x % QUADS_ACROSS * QUAD;
        quad.channel = tile / (across * down) * GROUP;
        blur_quad(row, {programs + row.settings, 0}, band, top, left, quad);
        if (quad.y < row.y.length && quad.x < row.x.length) finish(row, programs, quad);
    }
}
