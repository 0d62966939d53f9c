// Huffman tables, and reading symbols with them.
#include "jpeg.cuh"

// A symbol's entry has the length of its code and value together in bits 0-4, the value's in 5-9, and the step along
// the zigzag in 10-15.
constexpr int END_OF_BLOCK = 63;        // a step that leaves the block from any AC coefficient
constexpr u32 NO_CODE = 16 | 2 << 10;   // No real symbol steps by two without a value.

DEVICE int length_in(u32 entry) { return entry & 31; }
DEVICE int size_in(u32 entry) { return entry >> 5 & 31; }
DEVICE int step_in(u32 entry) { return entry >> 10; }
DEVICE int code_length_in(u32 entry) { return length_in(entry) - size_in(entry); }

// The entry for the code at the top of the 16 bits of `top`, straight from the file. Tables with odd numbers are AC.
DEVICE u32 search_file(const Jpeg& jpeg, int table, int top) {
    const int counts = jpeg.huffman[table];
#pragma unroll 1
    for (int length = 1, first_code = 0, symbols = counts + 16; length <= 16; ++length) {
        const int count = byte_of(jpeg, counts + length - 1), index = (top >> (16 - length)) - first_code;
        if (index < count) {
            const int symbol = byte_of(jpeg, symbols + index), size = symbol & 15, run = symbol >> 4;
            const int step = table % 2 == 0 ? 1 : size || run == 15 ? run + 1 : END_OF_BLOCK;
            return (length + size) | size << 5 | step << 10;
        }
        first_code = 2 * (first_code + count), symbols += count;
    }
    return NO_CODE;
}

// The longer a code, the more ones it starts with. So a Table has three ranges: one indexed by the next 8 bits, one by
// 12 bits that start with four ones, and one by 16 bits that start with eight. The largest index is the right one.
constexpr int SECOND_RANGE = 240, THIRD_RANGE = 480;
constexpr int SECOND_OFFSET = SECOND_RANGE - 0xf00, THIRD_OFFSET = THIRD_RANGE - 0xff00;

// `bits` are the next 32 of the scan. It is 0 for a code that is too long for its range, as in hardly any real file.
DEVICE u32 look_up(const Table& table, u32 bits) {
    const int first = bits >> 24, second = bits >> 20, third = bits >> 16;
    return table.entries[max(max(first, second + SECOND_OFFSET), third + THIRD_OFFSET)];
}

// A value that starts with a zero is negative: its bits, extended with ones, plus one. Funnel shifts use only the low
// five bits of their count, which spares masking the entry's fields.
DEVICE int value_of(u32 bits, u32 entry) {
    const u32 rest = __funnelshift_l(0, bits, entry - (entry >> 5)), ones = (int)~rest >> 31;
    return __funnelshift_l(rest, ones, entry >> 5) - ones;
}

// A skip passes all the AC symbols whose codes lie in the next SKIP_BITS. Its low byte has their length, and
// SKIP_ENDS_BLOCK if the last is an end of block. Its high byte has the steps of the others.
constexpr u32 SKIP_ENDS_BLOCK = 64;

DEVICE u32 skip_for(const Table& ac, u32 bits) {
    u32 length = 0, steps = 0;
    while (length < SKIP_BITS) {
        const u32 entry = look_up(ac, bits << length);
        if (entry == 0 || length + code_length_in(entry) > SKIP_BITS) break;
        length += length_in(entry);
        if (step_in(entry) == END_OF_BLOCK) return length | SKIP_ENDS_BLOCK | steps << 8;
        steps += step_in(entry);
    }
    return length | steps << 8;
}

// All the block calls it, and a barrier must follow.
template <typename T>
DEVICE void copy_to_shared(T& shared, const T& global) {
#pragma unroll
    for (u32 first = 0; first < sizeof(T) / 16; first += THREADS) {
        const u32 k = first + threadIdx.x;
        if (k < sizeof(T) / 16) reinterpret_cast<Words*>(&shared)[k] = reinterpret_cast<const Words*>(&global)[k];
    }
}

KERNEL jpeg_tables(const Jpeg* __restrict__ jpegs, Tables* tables) {
    __shared__ Table ac;
    __shared__ u32 flat_codes[2];
    const Jpeg& jpeg = jpegs[blockIdx.x / 3];
    const int t = threadIdx.x, component = blockIdx.x % 3;
    if (component >= jpeg.components) return;
    Tables& own = tables[blockIdx.x];
    if (t < 2) flat_codes[t] = ~0u;
    __syncthreads();
    for (int at = t; at < 2 * TABLE_ENTRIES; at += THREADS) {
        const int is_ac = at >= TABLE_ENTRIES, index = at - is_ac * TABLE_ENTRIES;
        const int known = index < SECOND_RANGE ? 8 : index < THIRD_RANGE ? 12 : 16;  // bits of the code
        const int top = (index - (known == 8 ? 0 : known == 12 ? SECOND_OFFSET : THIRD_OFFSET)) << (16 - known);
        u32 entry = search_file(jpeg, 2 * component + is_ac, top);
        if (code_length_in(entry) > known) entry = 0;
        own.table[is_ac].entries[index] = entry;
        if (is_ac) ac.entries[index] = entry;
        if (size_in(entry) == 0 && step_in(entry) == (is_ac ? END_OF_BLOCK : 1)) {
            atomicMin(&flat_codes[is_ac], (u32)top << 16 | length_in(entry));
        }
    }
    __syncthreads();
    for (u32 k = t; k < 1 << SKIP_BITS; k += THREADS) own.skips[k] = skip_for(ac, k << (32 - SKIP_BITS));
    if (t < 4) own.flat_codes[t] = t < 2 ? flat_codes[t] : 0;
}
