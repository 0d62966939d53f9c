// From a block's bits to its samples. Its coefficients never reach global memory.
#include "jpeg_huffman.cuh"

DEVICE int weighted(const int (&weights)[2], int first, int second) { return weights[0] * first + weights[1] * second; }

// libjpeg's accurate integer transform. No sum overflows for inputs of 16 bits.
template <int SHIFT>
DEVICE void inverse_dct(int (&v)[8]) {
    constexpr int ONE = 1 << IDCT_BITS, HALF = 1 << (SHIFT - 1);
    const int sum = (v[0] + v[4]) * ONE + HALF, difference = (v[0] - v[4]) * ONE + HALF;
    const int wide = weighted(IDCT_EVEN[0], v[2], v[6]), narrow = weighted(IDCT_EVEN[1], v[2], v[6]);
    const int even[4] = {sum + wide, difference + narrow, difference - narrow, sum - wide};
    const int a = weighted(IDCT_SHARED[0], v[7] + v[3], v[5] + v[1]);
    const int b = weighted(IDCT_SHARED[1], v[7] + v[3], v[5] + v[1]);
    const int odd[4] = {
        weighted(IDCT_ODD[0], v[1], v[7]) + a, weighted(IDCT_ODD[1], v[3], v[5]) + b,
        weighted(IDCT_ODD[2], v[5], v[3]) + a, weighted(IDCT_ODD[3], v[7], v[1]) + b,
    };
#pragma unroll
    for (int k = 0; k < 4; ++k) v[k] = (even[k] + odd[k]) >> SHIFT, v[7 - k] = (even[k] - odd[k]) >> SHIFT;
}

DEVICE int to_short(int value) { return min(max(value, -32768), 32767); }
DEVICE u32 pair_of(int low, int high) { return (to_short(low) & 0xffff) | (u32)to_short(high) << 16; }
DEVICE int low_half(u32 pair) { return (short)pair; }
DEVICE int high_half(u32 pair) { return (int)pair >> 16; }

// A thread's 64 values are a column of this, in pairs, so that no two threads of a warp share a bank.
using Pairs = u32[32][THREADS];

// `steps` has each coefficient's quantization step, and in its low byte the coefficient's index.
DEVICE void read_block(const Table& table, const u32* steps, const u32* words, Start start, Pairs& pairs) {
    const int t = threadIdx.x;
#pragma unroll
    for (int k = 1; k < 32; ++k) pairs[k][t] = 0;
    pairs[0][t] = pair_of((short)start.dc * (int)(steps[0] >> 8), 0);
    BitReader reader = {words};
    reader.seek(start.bit);
    for (int k = 0; k < 63;) {
        const u32 bits = reader.peek(), entry = look_up(table, bits);
        k += step_in(entry);
        if (size_in(entry)) {
            const u32 step = steps[min(k, 63)];
            pairs[(step & 255) / 2][t] |= pair_of(value_of(bits, entry) * (int)(step >> 8), 0) << step % 2 * 16;
        }
        reader.skip(length_in(entry));
    }
}

DEVICE void transform_columns(Pairs& pairs) {
    const int t = threadIdx.x;
#pragma unroll 1
    for (int x = 0; x < 4; ++x) {
        int left[8], right[8];
#pragma unroll
        for (int y = 0; y < 8; ++y) left[y] = low_half(pairs[4 * y + x][t]), right[y] = high_half(pairs[4 * y + x][t]);
        inverse_dct<IDCT_COLUMN_SHIFT>(left), inverse_dct<IDCT_COLUMN_SHIFT>(right);
#pragma unroll
        for (int y = 0; y < 8; ++y) pairs[4 * y + x][t] = pair_of(left[y], right[y]);
    }
}

// False if a sample is more than 512 from mid-gray, as in no real picture. Within that, nothing was clipped to 16 bits
// here, and nothing wraps in any of libjpeg-turbo's versions of the transform, so they all agree with ours.
DEVICE bool transform_rows(const Pairs& pairs, u8* out, int pitch) {
    u32 seen = 0;
#pragma unroll 2
    for (int y = 0; y < 8; ++y) {
        int v[8];
#pragma unroll
        for (int x = 0; x < 8; ++x) v[x] = (x % 2 ? high_half : low_half)(pairs[4 * y + x / 2][threadIdx.x]);
        inverse_dct<IDCT_ROW_SHIFT>(v);
        u32 words[2] = {};
#pragma unroll
        for (int x = 0; x < 8; ++x) seen |= v[x] + 512, words[x / 4] |= to_byte(v[x] + 128) << x % 4 * 8;
        *reinterpret_cast<uint2*>(out + y * pitch) = uint2{words[0], words[1]};
    }
    return seen < 1024;
}

KERNEL jpeg_transform(const Jpeg* __restrict__ jpegs, const int* __restrict__ group_owners, int* statuses,
                      const Table* __restrict__ tables, const u8* clean, const Start* __restrict__ starts, u8* planes) {
    __shared__ Jpeg jpeg;
    __shared__ Table ac_tables[3];
    __shared__ u32 steps[3][64];
    __shared__ Pairs pairs;
    const int t = threadIdx.x, which = group_owners[blockIdx.x];
    if (!begin_file(jpeg, jpegs, statuses, which)) return;
    for (int c = 0; c < jpeg.components; ++c) copy_table(ac_tables[c], tables[6ll * which + 2 * c + 1]);
    if (t < 64 * jpeg.components) {
        const int at = jpeg.quantization[t / 64], k = t % 64;
        const u32 step = byte_of(jpeg, at) >> 4 ? byte_of(jpeg, at + 1 + 2 * k) << 8 | byte_of(jpeg, at + 2 + 2 * k)
                                                : byte_of(jpeg, at + 1 + k);
        steps[t / 64][k] = step << 8 | ZIGZAG[k];
    }
    __syncthreads();
    const int slot = (blockIdx.x - jpeg.first_group) * THREADS + t, mcus = jpeg.mcu_width * jpeg.mcu_height;
    if (slot >= mcus * jpeg.per_mcu) return;
    const int component = jpeg.component_of_block >> 2 * (slot / mcus) & 3;
    const u32* words = reinterpret_cast<const u32*>(clean + jpeg.first_byte);
    read_block(ac_tables[component], steps[component], words, starts[jpeg.first_block + slot], pairs);
    transform_columns(pairs);
    const int across = jpeg.mcu_width * (component ? jpeg.chroma_across : jpeg.across);
    const int column = (slot - first_block_of(jpeg, component) * mcus) % across;
    u8* out = planes + 64 * (jpeg.first_block + slot - column) + 8 * column;
    if (!transform_rows(pairs, out, 8 * across)) refuse(statuses, which, Status::OUT_OF_RANGE);
}
