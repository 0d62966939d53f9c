// The main stage: resize, then all that `gather` does, for a ragged batch in one launch.
//
// A block makes a TILE x TILE piece of one output. It walks down the source rows that the piece needs, BAND at a
// time: the horizontal pass writes a band to shared memory, and the vertical pass adds it into registers. Taps also
// come TAPS at a time, so shared memory is the same at any scale.
#include "filters.cuh"
#include "gather.cuh"

constexpr int TILE = 32, BAND = 48, TAPS = 32;
constexpr int WARPS = THREADS / 32, QUADS_ACROSS = TILE / QUAD;
static_assert(TILE == 32 && QUADS_ACROSS * TILE == THREADS, "a warp spans a tile, and each thread ends with one quad");

struct Shared {
    Packet<int> band[BAND][GROUP][QUADS_ACROSS];  // ints for uint8 images, else the bits of floats
    int x_weights[TAPS][TILE];
    int y_weights[TILE][BAND + 1];  // padded, so that a warp's four rows fall in different banks
    Span x_spans[TILE], y_spans[TILE];
    Resampler x, y;
    int most_taps, first_line, end_line;
    volatile int next_tile;  // kept here for want of a register
};

// uint8 sums are Pillow's: 22-bit weights, rounded and clamped after each pass.
struct FixedPoint {
    static constexpr bool IS_FIXED = true;
    static constexpr int START = 1 << (WEIGHT_BITS - 1);
    static DEVICE int load(i64 address, Element) { return read<u8>(address); }
    static DEVICE int add(int sum, int value, int weight) { return sum + value * weight; }
    static DEVICE int end(int sum) { return min(max(sum >> WEIGHT_BITS, 0), 255); }
    static DEVICE float to_float(int sum) { return (float)end(sum); }
};

struct FloatingPoint {
    static constexpr bool IS_FIXED = false;
    static constexpr int START = 0;
    static DEVICE int load(i64 address, Element element) { return __float_as_int(load_float(address, element)); }
    static DEVICE int add(int sum, int value, int weight) {
        return __float_as_int(__int_as_float(sum) + __int_as_float(value) * __int_as_float(weight));
    }
    static DEVICE int end(int sum) { return sum; }
    static DEVICE float to_float(int sum) { return __int_as_float(sum); }
};

DEVICE int warp_max(int value) {
    for (int distance = 16; distance > 0; distance /= 2) value = max(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

// The first warp finds the columns' spans and the second the rows'.
DEVICE void find_spans(const Row& row, Shared& shared, int top, int left) {
    const int lane = thread() % 32, warp = thread() / 32;
    if (warp >= 2) return;
    const Axis& axis = warp == 0 ? row.x : row.y;
    Resampler resampler;
    resampler.set(row.filter, axis);
    const Span span = resampler.span(content_at(axis, row.border, (warp == 0 ? left : top) + lane));
    (warp == 0 ? shared.x_spans : shared.y_spans)[lane] = span;
    const int most = warp_max(span.count), end = warp_max(span.first + span.count);
    const int first = -warp_max(span.count > 0 ? -span.first : -axis.size);
    if (lane == 0 && warp == 0) shared.x = resampler, shared.most_taps = most;
    if (lane == 0 && warp == 1) shared.y = resampler, shared.first_line = first, shared.end_line = end;
}

DEVICE void weigh_columns(Shared& shared, int first_tap, bool fixed_point) {
    const int column = thread() % 32;
    const Span& span = shared.x_spans[column];
#pragma unroll 1
    for (int tap = thread() / 32; tap < min(span.count - first_tap, TAPS); tap += WARPS) {
        shared.x_weights[tap][column] = shared.x.weight(span, span.first + first_tap + tap, fixed_point);
    }
}

DEVICE void weigh_rows(Shared& shared, int band_top, bool fixed_point) {
    const int y = thread() / QUADS_ACROSS;
    const Span& span = shared.y_spans[y];
    const int end = min(span.first + span.count, band_top + BAND);
#pragma unroll 1
    for (int line = max(span.first, band_top) + thread() % QUADS_ACROSS; line < end; line += QUADS_ACROSS) {
        shared.y_weights[y][line - band_top] = shared.y.weight(span, line, fixed_point);
    }
}

// A warp takes one source line at a time, so its loads are neighbours. Unfinished sums wait in the band.
template <typename Sum>
DEVICE void horizontal_pass(const Row& row, Shared& shared, int band_top, int first_tap, int channel) {
    const int column = thread() % 32, channels = row.source_channels - channel;
    const int taps = min(shared.x_spans[column].count - first_tap, TAPS);
    const int lines = min(shared.end_line - band_top, BAND);
    const bool last = first_tap + TAPS >= shared.most_taps;
    const i64 x_stride = row.x.source_stride, channel_stride = row.source_channel_stride;
    const i64 corner = row.source + channel * channel_stride + (shared.x_spans[column].first + first_tap) * x_stride;

#pragma unroll 1
    for (int line = thread() / 32; line < lines; line += WARPS) {
        int sum[GROUP] = {Sum::START, Sum::START, Sum::START, Sum::START};
        if (first_tap > 0) FOR_CHANNELS(c, channels) sum[c] = shared.band[line][c][column / QUAD].lane[column % QUAD];
        i64 pixel = corner + (band_top + line) * row.y.source_stride;
#pragma unroll 1
        for (int tap = 0; tap < taps; ++tap, pixel += x_stride) {
            const int weight = shared.x_weights[tap][column];
            FOR_CHANNELS(c, channels) {
                sum[c] = Sum::add(sum[c], Sum::load(pixel + c * channel_stride, row.source_element), weight);
            }
        }
        FOR_CHANNELS(c, channels) {
            shared.band[line][c][column / QUAD].lane[column % QUAD] = last ? Sum::end(sum[c]) : sum[c];
        }
    }
}

template <typename Sum>
DEVICE void vertical_pass(const Shared& shared, int band_top, int channels, int (&sum)[GROUP][QUAD]) {
    const int y = thread() / QUADS_ACROSS;
    const int first = shared.y_spans[y].first - band_top, end = min(first + shared.y_spans[y].count, BAND);
#pragma unroll 1
    for (int line = max(first, 0); line < end; ++line) {
        const int weight = shared.y_weights[y][line];
        FOR_CHANNELS(c, channels) {
            const Packet<int> packet = shared.band[line][c][thread() % QUADS_ACROSS];
            FOR_PIXELS(p) sum[c][p] = Sum::add(sum[c][p], packet.lane[p], weight);
        }
    }
}

template <typename Sum>
DEVICE void resample_quad(const Row& row, Shared& shared, Quad& quad) {
    int sum[GROUP][QUAD];
    FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) sum[c][p] = Sum::START;
    const int most_taps = shared.most_taps, end_line = most_taps > 0 ? shared.end_line : 0;

    for (int band_top = shared.first_line; band_top < end_line; band_top += BAND) {
        for (int first_tap = 0; first_tap < most_taps; first_tap += TAPS) {
            // Up to a 16-fold bilinear shrink, all taps fit and are weighed once for the whole tile.
            if (most_taps > TAPS || band_top == shared.first_line) {
                weigh_columns(shared, first_tap, Sum::IS_FIXED);
                __syncthreads();
            }
            horizontal_pass<Sum>(row, shared, band_top, first_tap, quad.channel);
            if (first_tap == 0) weigh_rows(shared, band_top, Sum::IS_FIXED);
            __syncthreads();
        }
        vertical_pass<Sum>(shared, band_top, row.source_channels - quad.channel, sum);
        if (band_top + BAND < end_line) __syncthreads();
    }
    FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) quad.value[c][p] = Sum::to_float(sum[c][p]);
}

DEVICE void make_tile(const Row& row, Shared& shared, const int* __restrict__ programs, int top, int left, int channel) {
    Quad quad;
    quad.y = top + thread() / QUADS_ACROSS, quad.x = left + thread() % QUADS_ACROSS * QUAD, quad.channel = channel;

    // A sample that happens to need no resize shares the launch with those that do.
    if (row.filter < Filter::LINEAR) {
        gather_quad(row, quad);
    } else {
        find_spans(row, shared, top, left);
        __syncthreads();
        if (row.source_element == Element::UINT8) {
            resample_quad<FixedPoint>(row, shared, quad);
        } else {
            resample_quad<FloatingPoint>(row, shared, quad);
        }
    }
    if (quad.y < row.y.length && quad.x < row.x.length) finish(row, programs, quad);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
resample(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    __shared__ Shared shared;
    __shared__ Row row;
    const Share share = share_of_block(blocks_per_row);
    copy_to_shared(row, rows[share.row]);
    if (thread() == 0) shared.next_tile = share.first_tile;
    while (true) {
        __syncthreads();
        const int tile = shared.next_tile;
        __syncthreads();
        if (thread() == 0) shared.next_tile = tile + blocks_per_row;
        const int across = ceil_div(row.x.length, TILE), down = ceil_div(row.y.length, TILE);
        if (tile >= across * down * channel_groups(row)) return;
        const int top = tile / across % down * TILE, left = tile % across * TILE;
        make_tile(row, shared, programs, top, left, tile / (across * down) * GROUP);
    }
}
