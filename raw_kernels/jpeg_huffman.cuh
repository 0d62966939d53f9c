// Huffman tables, and reading symbols with them.
#include "jpeg.cuh"

// An entry has the code's length plus its value's in bits 0-4, the value's in 5-8, and the step along the zigzag in 9-15.
constexpr u32 NO_CODE = 16;  // It has no step, so it is no real entry.

DEVICE int length_in(u32 entry) { return entry & 31; }
DEVICE int size_in(u32 entry) { return entry >> 5 & 15; }
DEVICE int step_in(u32 entry) { return max(entry >> 9, 1u); }

DEVICE u32 entry_for(int symbol, int length, bool is_ac) {
    const int size = symbol & 15, run = symbol >> 4;
    const int step = !is_ac ? 1 : size ? run + 1 : run == 15 ? 16 : 64;
    return (length + size) | size << 5 | step << 9;
}

// `bits` are the next 32 of the scan.
DEVICE u32 look_up(const Table& table, u32 bits) {
    const u32 entry = table.fast[bits >> (32 - FAST_BITS)];
    if (entry) return entry;
    const int top = bits >> 16;
    if (top >= table.limit[16]) return NO_CODE;
    int length = FAST_BITS + 1;
#pragma unroll
    for (int k = FAST_BITS + 1; k < 16; ++k) length += top >= table.limit[k];
    return table.slow[table.offset[length] + (top >> (16 - length))];
}

DEVICE int value_of(u32 bits, u32 entry) {
    const int size = size_in(entry);
    const u32 rest = bits << (length_in(entry) - size);
    const int raw = rest >> 1 >> (31 - size);
    return (int)rest < 0 ? raw : raw - (1 << size) + 1;
}

// It reads an unstuffed scan, whose words are big-endian, and looks up to three words ahead.
struct BitReader {
    const u32* words;
    u32 at, high, low, next;

    DEVICE void seek(u32 bit) {
        at = bit;
        high = __ldg(words + bit / 32), low = __ldg(words + bit / 32 + 1);
    }
    // It starts the load that the following `skip` may need.
    DEVICE u32 peek() {
        next = __ldg(words + at / 32 + 2);
        return __funnelshift_l(low, high, at);
    }
    DEVICE void skip(u32 count) {
        const u32 before = at;
        at += count;
        if ((before ^ at) & 32) high = low, low = next;
    }
};

// A barrier must follow.
DEVICE void copy_table(Table& shared, const Table& table) {
    const int t = threadIdx.x;
    if (t < sizeof(Table) / 16) reinterpret_cast<Words*>(&shared)[t] = reinterpret_cast<const Words*>(&table)[t];
}

// Each component has two: DC, then AC.
KERNEL jpeg_tables(const Jpeg* __restrict__ jpegs, Table* tables) {
    __shared__ int limits[6][17], offsets[6][17];
    const Jpeg& jpeg = jpegs[blockIdx.x];
    const int t = threadIdx.x, count = 2 * jpeg.components;
    if (t < count) {
        limits[t][0] = offsets[t][0] = 0;
        for (int length = 1, code = 0, seen = 0; length <= 16; ++length, code *= 2) {
            const int codes = byte_of(jpeg, jpeg.huffman[t] + length - 1);
            offsets[t][length] = seen - code;
            code += codes, seen += codes;
            limits[t][length] = code << (16 - length);
        }
    }
    __syncthreads();
    for (int which = 0; which < count; ++which) {
        Table& table = tables[6ll * blockIdx.x + which];
        const int *limit = limits[which], *offset = offsets[which], symbols = jpeg.huffman[which] + 16;
        if (t < 17) table.limit[t] = limit[t], table.offset[t] = offset[t];
        for (int i = t; i < 1 << FAST_BITS; i += THREADS) {
            int length = 1;
            for (int k = 1; k <= FAST_BITS; ++k) length += i << (16 - FAST_BITS) >= limit[k];
            u32 entry = 0;
            if (length <= FAST_BITS) {
                entry = entry_for(byte_of(jpeg, symbols + offset[length] + (i >> (FAST_BITS - length))), length, which & 1);
            }
            table.fast[i] = entry;
        }
        int length = 1;
        for (int k = 1; k <= 16; ++k) length += t >= offset[k] + (limit[k] >> (16 - k));
        table.slow[t] = length > 16 ? NO_CODE : entry_for(byte_of(jpeg, symbols + t), length, which & 1);
    }
}
static_assert(THREADS == 256, "a thread for each symbol");
