// Loading a quad in which each output pixel is one source pixel.
#include "pointwise.cuh"

template <typename Load>
DEVICE void gather_with(const Row& row, Quad& quad, Load load) {
    const int y = source_at(row, row.y, quad.y), channels = row.source_channels - quad.channel;
    const i64 line = row.source + y * row.y.source_stride + quad.channel * row.source_channel_stride;
    int columns[QUAD];  // All indices come first, so that the loads are in flight together.
    FOR_PIXELS(p) columns[p] = y == OUTSIDE ? OUTSIDE : source_at(row, row.x, quad.x + p);
    FOR_PIXELS(p) {
        const int x = columns[p];
        const i64 pixel = line + x * row.x.source_stride;
        FOR_CHANNELS(c, GROUP) {
            quad.value[c][p] = x != OUTSIDE && c < channels ? load(pixel + c * row.source_channel_stride) : 0.0f;
        }
    }
}

DEVICE void gather_quad(const Row& row, Quad& quad) {
    const Element element = row.source_element;
    if (element == Element::UINT8) {
        gather_with(row, quad, [](i64 address) { return (float)read<u8>(address); });
    } else {
        gather_with(row, quad, [=](i64 address) { return load_float(address, element); });
    }
}
