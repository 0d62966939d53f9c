// Stages that store a statistic of their pixels, and not the pixels. Each block gathers its share in shared memory
// and then adds that to the row's total.
#include "gather.cuh"

static_assert(BINS == THREADS, "each thread ends with one bin");

struct Shared {
    u32 counts[GROUP][BINS];  // for a RANGE, the two keys
    // Each thread's own share is kept here for want of registers.
    i64 own_sums[THREADS];
    u32 own_keys[GROUP][2][THREADS];
    u64 sum;
    bool is_last;
};

DEVICE u32* words_of(const Row& row, int channel) {
    return reinterpret_cast<u32*>(row.target + channel * row.target_channel_stride);
}

DEVICE void count_quad(const Row& row, Shared& shared, const Quad& quad) {
    const Statistic statistic = (Statistic)row.target_element;
    const int pixels = row.x.length - quad.x;
    i64 sum = 0;
    FOR_CHANNELS(c, row.target_channels - quad.channel) FOR_PIXELS(p) {
        if (p >= pixels) continue;
        const float value = quad.value[c][p];
        if (statistic == Statistic::SUM) {
            sum += (int)value;
        } else if (statistic == Statistic::HISTOGRAM) {
            atomicAdd(&shared.counts[c][bin_of(value)], 1u);
        } else if (value == value) {
            u32(&keys)[2][THREADS] = shared.own_keys[c];
            keys[0][thread()] = max(keys[0][thread()], key_of(-value));
            keys[1][thread()] = max(keys[1][thread()], key_of(value));
        }
    }
    shared.own_sums[thread()] += sum;
}

DEVICE void join_keys(Shared& shared) {
#pragma unroll 1
    for (int k = 0; k < 2 * GROUP; ++k) {
        u32 key = shared.own_keys[k / 2][k % 2][thread()];
        for (int distance = 16; distance > 0; distance /= 2) key = max(key, __shfl_xor_sync(~0u, key, distance));
        if (thread() % 32 == 0) atomicMax(&shared.counts[k / 2][k % 2], key);
    }
}

DEVICE void add_to_total(const Row& row, const Shared& shared, int channel) {
    const Statistic statistic = (Statistic)row.target_element;
    if (statistic == Statistic::SUM) {
        if (thread() == 0) atomicAdd(reinterpret_cast<u64*>(row.target), shared.sum);
        return;
    }
    FOR_CHANNELS(c, row.target_channels - channel) {
        const u32 count = shared.counts[c][thread()];
        if (count && statistic == Statistic::RANGE) atomicMax(words_of(row, channel + c) + thread(), count);
        if (count && statistic == Statistic::HISTOGRAM) atomicAdd(words_of(row, channel + c) + thread(), count);
    }
}

// Pillow's rule: the brightest level that occurs does not count, and the others share 255 equal steps.
DEVICE void equalize(u32* words, u32* counts) {
    counts[thread()] = atomicAdd(words + thread(), 0u);  // An atomic, so that no cache is in the way.
    __syncthreads();
    u32 below = 0, total = 0, last = 0;
    for (int bin = 0; bin < BINS; ++bin) {
        if (bin == (int)thread()) below = total;
        if (counts[bin]) total += last = counts[bin];
    }
    const u32 step = (total - last) / 255;
    words[thread()] = __float_as_uint((float)(step ? min((below + step / 2) / step, 255u) : thread()));
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
measure(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    __shared__ Shared shared;
    __shared__ Walk walk;
    begin_walk(walk, rows, blocks_per_row);
    const Row& row = walk.row;
    for (int channel = 0;; channel += GROUP) {
        FOR_CHANNELS(c, GROUP) shared.counts[c][thread()] = 0;
        FOR_CHANNELS(c, GROUP) shared.own_keys[c][0][thread()] = shared.own_keys[c][1][thread()] = 0;
        shared.own_sums[thread()] = 0;
        if (thread() == 0) shared.sum = 0;
        __syncthreads();
        if (channel >= row.target_channels) break;
        for_each_quad(walk, channel, [&](Quad& quad) {
            if (!gather_neighbours(row, quad)) gather_quad(row, quad);
            run_program(row, programs, quad);
            count_quad(row, shared, quad);
        });
        i64 sum = shared.own_sums[thread()];
        for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
        if (thread() % 32 == 0 && sum != 0) atomicAdd(&shared.sum, (u64)sum);
        if ((Statistic)row.target_element == Statistic::RANGE) join_keys(shared);
        __syncthreads();
        add_to_total(row, shared, channel);
        __threadfence();
    }
    if ((Statistic)row.target_element != Statistic::HISTOGRAM) return;
    if (thread() == 0) shared.is_last = atomicAdd(words_of(row, row.target_channels), 1u) == blocks_per_row - 1u;
    __syncthreads();
    if (!shared.is_last) return;
    __threadfence();
    for (int c = 0; c < row.target_channels; ++c) equalize(words_of(row, c), shared.counts[0]);
}
