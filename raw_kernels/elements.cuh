// Loading and storing elements. Between the two, every value is a float.
#include <cuda_fp16.h>
#include "table.cuh"

constexpr int QUAD = 4;   // neighbouring pixels per thread: enough for 16-byte stores
constexpr int GROUP = 4;  // channels per thread; images with more take several tiles

// One thread's pixels. Index it only in unrolled loops, or it leaves the registers.
struct Quad {
    float value[GROUP][QUAD];
    int y, x;      // output position of the first pixel
    int channel;   // of value[0]
};

#define FOR_CHANNELS(c, count) _Pragma("unroll") for (int c = 0; c < GROUP; ++c) if (c < (count))
#define FOR_PIXELS(p) _Pragma("unroll") for (int p = 0; p < QUAD; ++p)

// __ldg is only for memory that the launch does not write.
template <typename T>
DEVICE T read(i64 address) {
#ifdef MAY_WRITE_IN_PLACE
    return __ldca(reinterpret_cast<const T*>(address));
#else
    return __ldg(reinterpret_cast<const T*>(address));
#endif
}

template <typename T>
DEVICE void write(i64 address, T value) { *reinterpret_cast<T*>(address) = value; }

DEVICE int size_of(Element element) {
    if (element <= Element::INT8) return 1;
    if (element <= Element::BFLOAT16) return 2;
    return element <= Element::UINT32 ? 4 : 8;
}

DEVICE u32 bfloat16_bits(float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

DEVICE i64 load_integer(i64 address, Element element) {
    switch (element) {
        case Element::BOOL: return read<u8>(address) != 0;
        case Element::UINT8: return read<u8>(address);
        case Element::INT8: return read<signed char>(address);
        case Element::UINT16: return read<u16>(address);
        case Element::INT16: return read<short>(address);
        case Element::INT32: return read<int>(address);
        case Element::UINT32: return read<u32>(address);
        default: return read<i64>(address);
    }
}

DEVICE float load_float(i64 address, Element element) {
    switch (element) {
        case Element::FLOAT32: return read<float>(address);
        case Element::FLOAT16: return __half2float(__ushort_as_half(read<u16>(address)));
        case Element::BFLOAT16: return __uint_as_float((u32)read<u16>(address) << 16);
        case Element::FLOAT64: return (float)read<double>(address);
        case Element::UINT64: return (float)read<u64>(address);
        default: return (float)load_integer(address, element);
    }
}

template <typename T>
struct alignas(QUAD * sizeof(T)) Packet {
    T lane[QUAD];
};

// Left to itself, the compiler stores floats one by one.
DEVICE void write(i64 address, Packet<float> packet) {
    __stwb(reinterpret_cast<float4*>(address), float4{packet.lane[0], packet.lane[1], packet.lane[2], packet.lane[3]});
}

template <typename T, int CHANNELS, typename Encode>
DEVICE void store_interleaved(i64 address, const Quad& quad, Encode encode) {
#pragma unroll
    for (int k = 0; k < CHANNELS; ++k) {
        Packet<T> packet;
        FOR_PIXELS(p) packet.lane[p] = encode(quad.value[(k * QUAD + p) % CHANNELS][(k * QUAD + p) / CHANNELS]);
        write(address + k * (i64)sizeof(packet), packet);
    }
}

template <typename T, typename Encode>
DEVICE void store_as(const Row& row, const Quad& quad, Encode encode) {
    constexpr i64 SIZE = sizeof(T), PACKET = sizeof(Packet<T>);
    const i64 x_stride = row.x.target_stride, channel_stride = row.target_channel_stride;
    const i64 first = row.target + quad.y * row.y.target_stride + quad.x * x_stride + quad.channel * channel_stride;
    const int channels = row.target_channels - quad.channel, pixels = row.x.length - quad.x;
    const bool whole = pixels >= QUAD && (first & (PACKET - 1)) == 0;

    if (whole && x_stride == SIZE && (channels == 1 || (channel_stride & (PACKET - 1)) == 0)) {
        FOR_CHANNELS(c, channels) {
            Packet<T> packet;
            FOR_PIXELS(p) packet.lane[p] = encode(quad.value[c][p]);
            write(first + c * channel_stride, packet);
        }
    } else if (whole && channel_stride == SIZE && channels == 3 && x_stride == 3 * SIZE) {
        store_interleaved<T, 3>(first, quad, encode);
    } else if (whole && channel_stride == SIZE && channels == 4 && x_stride == 4 * SIZE) {
        store_interleaved<T, 4>(first, quad, encode);
    } else {
        FOR_CHANNELS(c, channels) FOR_PIXELS(p) {
            if (p < pixels) write<T>(first + c * channel_stride + p * x_stride, encode(quad.value[c][p]));
        }
    }
}

// The program has already rounded each value to one that the target type holds.
DEVICE void store(const Row& row, const Quad& quad) {
    const Element element = row.target_element;
    if (element == Element::FLOAT32) {
        store_as<float>(row, quad, [](float v) { return v; });
    } else if (element <= Element::INT8) {
        store_as<u8>(row, quad, [](float v) { return (u8)(int)v; });
    } else if (element == Element::FLOAT16) {
        store_as<u16>(row, quad, [](float v) { return __half_as_ushort(__float2half_rn(v)); });
    } else if (element <= Element::BFLOAT16) {
        store_as<u16>(row, quad, [=](float v) {
            return (u16)(element == Element::BFLOAT16 ? __float_as_uint(v) >> 16 : (u32)(int)v);
        });
    } else if (element <= Element::UINT32) {
        store_as<u32>(row, quad, [](float v) { return (u32)(i64)v; });
    } else {
        store_as<u64>(row, quad, [=](float v) {
            if (element == Element::FLOAT64) return (u64)__double_as_longlong((double)v);
            return element == Element::UINT64 ? (u64)v : (u64)(i64)v;
        });
    }
}
