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

// A thread's 64 values are a column of this. The last line takes what an end of block would write.
using Values = short[65][THREADS];

// For a place in the zigzag: the step of quantization, and how far down a column of Values the coefficient lies.
struct alignas(8) Coefficient {
    int step, offset;
};

struct Component {
    Table ac;
    Coefficient coefficients[65];
};

DEVICE int to_short(int value) { return min(max(value, -32768), 32767); }

// `words` are the unstuffed scan. The thread's `column` of values starts as zeros.
DEVICE void read_block(const Jpeg& jpeg, int number, const Component& component, const u32* words, Start start,
                       short* column) {
    column[0] = to_short((short)start.dc * component.coefficients[0].step);
    words += start.bit / 32;
    u32 at = start.bit % 32, high = __ldg(words), low = __ldg(words + 1);
    for (int k = 0; k < 63;) {
        const u32 next = __ldg(words + 2), bits = __funnelshift_l(low, high, at);
        u32 entry = look_up(component.ac, bits);
        if (entry == 0) entry = search_file(jpeg, 2 * number + 1, bits >> 16);
        k = min(k + step_in(entry), 64), at += length_in(entry);
        // With no value this writes a zero, which is cheaper than a branch.
        const Coefficient coefficient = component.coefficients[k];
        column[coefficient.offset] = to_short(value_of(bits, entry) * coefficient.step);
        if (at >= 32) at -= 32, ++words, high = low, low = next;
    }
}

// False if a result needs more than 16 bits.
DEVICE bool transform_columns(Values& values) {
    int lowest = 0, highest = 0;
#pragma unroll 2
    for (int x = 0; x < 8; ++x) {
        int v[8];
#pragma unroll
        for (int y = 0; y < 8; ++y) v[y] = values[8 * y + x][threadIdx.x];
        inverse_dct<IDCT_COLUMN_SHIFT>(v);
#pragma unroll
        for (int y = 0; y < 8; ++y) {
            values[8 * y + x][threadIdx.x] = v[y];
            lowest = min(lowest, v[y]), highest = max(highest, v[y]);
        }
    }
    return lowest == to_short(lowest) && highest == to_short(highest);
}

// False if a sample is more than 512 from mid-gray, as in no real picture. Within that, nothing was clipped to 16 bits
// here, and nothing wraps in any of libjpeg-turbo's versions of the transform, so they all agree with ours.
DEVICE bool transform_rows(const Values& values, u8* out, int pitch) {
    u32 seen = 0;
#pragma unroll 2
    for (int y = 0; y < 8; ++y) {
        int v[8];
#pragma unroll
        for (int x = 0; x < 8; ++x) v[x] = values[8 * y + x][threadIdx.x];
        inverse_dct<IDCT_ROW_SHIFT>(v);
        u32 words[2] = {};
#pragma unroll
        for (int x = 0; x < 8; ++x) seen |= v[x] + 512, words[x / 4] += to_byte(v[x] + 128) << x % 4 * 8;
        *reinterpret_cast<uint2*>(out + y * pitch) = uint2{words[0], words[1]};
    }
    return seen < 1024;
}

KERNEL jpeg_transform(const Jpeg* __restrict__ jpegs, const int* __restrict__ group_owners, int* statuses,
                      const Tables* __restrict__ tables, const u8* clean, const Start* __restrict__ starts,
                      u8* planes) {
    __shared__ Jpeg jpeg;
    __shared__ Component components[3];
    __shared__ struct alignas(16) { Values values; } block;
    const int t = threadIdx.x, which = group_owners[blockIdx.x];
    if (!begin_file(jpeg, jpegs, statuses, which)) return;
    for (int c = 0; c < jpeg.components; ++c) copy_to_shared(components[c].ac, tables[3ll * which + c].table[1]);
    if (t < 64 * jpeg.components) {
        const int at = jpeg.quantization[t / 64], k = t % 64;
        const int step = byte_of(jpeg, at) >> 4 ? byte_of(jpeg, at + 1 + 2 * k) << 8 | byte_of(jpeg, at + 2 + 2 * k)
                                                : byte_of(jpeg, at + 1 + k);
        components[t / 64].coefficients[k] = {step, ZIGZAG[k] * THREADS};
    }
    if (t < 3) components[t].coefficients[64] = {0, 64 * THREADS};
#pragma unroll
    for (int k = 0; k < 64 * sizeof(short) / 16; ++k) reinterpret_cast<Words*>(&block)[k * THREADS + t] = {};
    __syncthreads();
    const int slot = (blockIdx.x - jpeg.first_group) * THREADS + t, mcus = jpeg.mcu_width * jpeg.mcu_height;
    if (slot >= mcus * jpeg.per_mcu) return;
    const int component = (slot >= first_block_of(jpeg, 1) * mcus) + (slot >= first_block_of(jpeg, 2) * mcus);
    const u32* words = reinterpret_cast<const u32*>(clean + jpeg.first_byte);
    const Start start = starts[jpeg.first_block + slot];
    read_block(jpeg, component, components[component], words, start, reinterpret_cast<short*>(&block) + t);
    const bool columns_fit = transform_columns(block.values);
    const int across = jpeg.mcu_width * (component ? jpeg.chroma_across : jpeg.across);
    const int column = (slot - first_block_of(jpeg, component) * mcus) % across;
    u8* out = planes + 64 * (jpeg.first_block + slot - column) + 8 * column;
    if (!transform_rows(block.values, out, 8 * across) || !columns_fit) refuse(statuses, which, Status::OUT_OF_RANGE);
}
