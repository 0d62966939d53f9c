// Storing a quad as part of an image's tiles or patches. The element has at most 4 bytes.
#include "elements.cuh"

// Where a piece comes among those of its image.
DEVICE int piece_number(const volatile Cut& cut, int down, int right) {
    const int above = down - down % cut.group_height, before = right - right % cut.group_width;
    return above * cut.across + before * cut.group_height + (down - above) * cut.group_width + right - before;
}

// The row is read anew at each use, which leaves the registers to the pixels.
template <typename T, typename Encode>
DEVICE void store_pieces_as(const volatile Row& row, const Quad& quad, Encode encode) {
    const volatile Cut& cut = row.cut;
#pragma unroll 1
    for (int begin = 0; begin < QUAD && quad.x + begin < row.x.length;) {  // A quad may lie across several pieces.
        const int down = quad.y / cut.height, right = (quad.x + begin) / cut.width, x = quad.x - right * cut.width;
        i64 first = row.target + piece_number(cut, down, right) * cut.piece_stride;
        first += (quad.y - down * cut.height) * row.y.target_stride + x * row.x.target_stride;
        const int end = cut.width - x;
#pragma unroll 1
        for (int copy = cut.copies; copy > 0; --copy, first += cut.copy_stride) {
            FOR_CHANNELS(c, row.target_channels - quad.channel) {
                const i64 at = first + (quad.channel + c) * row.target_channel_stride;
                const int x_stride = (int)row.x.target_stride;
                if (begin == 0 && end >= QUAD && x_stride == sizeof(T) && at % sizeof(Packet<T>) == 0) {
                    Packet<T> packet;
                    FOR_PIXELS(p) packet.lane[p] = encode(quad.value[c][p]);
                    write(at, packet);
                } else {
                    FOR_PIXELS(p) {
                        if (p >= begin && p < end) write<T>(at + p * x_stride, encode(quad.value[c][p]));
                    }
                }
            }
        }
        begin = end;
    }
}

DEVICE void store_pieces(const Row& row, Quad& quad) {
    const Element element = row.target_element;
    FOR_CHANNELS(c, GROUP) FOR_PIXELS(p) {  // Each value becomes its element's bits.
        float& value = quad.value[c][p];
        if (element == Element::FLOAT16) {
            value = __uint_as_float(__half_as_ushort(__float2half_rn(value)));
        } else if (element != Element::FLOAT32) {
            value = __uint_as_float(element == Element::BFLOAT16 ? __float_as_uint(value) >> 16 : (u32)(int)value);
        }
    }
    if (element == Element::FLOAT32) {
        store_pieces_as<float>(row, quad, [](float value) { return value; });
    } else if (element <= Element::INT8) {
        store_pieces_as<u8>(row, quad, [](float bits) { return (u8)__float_as_uint(bits); });
    } else {
        store_pieces_as<u16>(row, quad, [](float bits) { return (u16)__float_as_uint(bits); });
    }
}
