// Stages whose values a float cannot carry: crop, flip, pad, nearest resize and cast, for wide integers and float64.
// Such a row's program is only its fill: one 8-byte slot per channel, holding a source element.
#include "elements.cuh"

DEVICE i64 converted(i64 address, Element from, Element to) {
    if (from == Element::FLOAT64 && to != Element::FLOAT64) {
        const double value = read<double>(address);
        if (to == Element::BOOL) return value != 0.0;
        const int bits = 8 * size_of(to);
        const bool is_signed =
            to == Element::INT8 || to == Element::INT16 || to == Element::INT32 || to == Element::INT64;
        const double half = (double)(1ull << (bits - 1));
        const double lowest = is_signed ? -half : 0.0, below_limit = (is_signed ? half : 2.0 * half) * (1.0 - 0x1p-53);
        const double clamped = fmin(fmax(value, lowest), below_limit);
        return is_signed ? (i64)clamped : (i64)(u64)clamped;
    }
    const i64 value = load_integer(address, from);
    if (to == Element::BOOL) return value != 0;
    if (to != Element::FLOAT64 || from == Element::FLOAT64) return value;
    return __double_as_longlong(from == Element::UINT64 ? (double)(u64)value : (double)value);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
move(const Row* __restrict__ rows, const int* __restrict__ programs, int blocks_per_row) {
    const Share share = share_of_block(blocks_per_row);
    const Row& row = rows[share.row];
    const i64 fill = reinterpret_cast<i64>(programs + row.program_start);
    const i64 pixels = (i64)row.y.length * row.x.length;
    const int size = size_of(row.target_element);

    for (i64 at = share.first_tile * THREADS + threadIdx.x; at < pixels; at += blocks_per_row * THREADS) {
        const int out_y = (int)(at / row.x.length), out_x = (int)(at - (i64)out_y * row.x.length);
        const int y = source_at(row, row.y, out_y), x = source_at(row, row.x, out_x);
        const bool outside = y == OUTSIDE || x == OUTSIDE;
        i64 from = outside ? fill : row.source + y * row.y.source_stride + x * row.x.source_stride;
        i64 to = row.target + out_y * row.y.target_stride + out_x * row.x.target_stride;
        for (int c = 0; c < row.target_channels; ++c) {
            const i64 bits = converted(from, row.source_element, row.target_element);
            if (size == 1) write(to, (u8)bits);
            if (size == 2) write(to, (u16)bits);
            if (size == 4) write(to, (u32)bits);
            if (size == 8) write(to, bits);
            from += outside ? 8 : row.source_channel_stride, to += row.target_channel_stride;
        }
    }
}
