// Taking the stuffed zeros and the restart markers out of a scan, so that it can be read from any bit.
#include "jpeg.cuh"

constexpr int CHUNK = 16 * THREADS;  // bytes that a block takes at once

// 16 bytes of a file, with a bit for each that is data, starts a restart marker, or starts any other marker.
struct Packet {
    Words bytes;
    u32 data, restarts, ends;

    DEVICE u32 byte(int k) const { return bytes.word[k / 4] >> k % 4 * 8 & 255; }
};

// Parts start on a 16-byte boundary of the batch's buffer, which ends on one too.
DEVICE int start_of_part(const Jpeg& jpeg, int part) {
    return jpeg.scan - (int)((jpeg.file + jpeg.scan) & 15) + part * PART_BYTES;
}

// A bit for each of the 16 bytes, and for the one `after` them, that is `wanted` under `mask`.
DEVICE u32 matches(const Words& bytes, u32 after, u32 mask, u32 wanted) {
    u32 found = (after & mask) == wanted;
#pragma unroll
    for (int k = 3; k >= 0; --k) {
        const u32 x = (bytes.word[k] & mask * 0x01010101) ^ wanted * 0x01010101;
        const u32 zeros = ~(((x & 0x7f7f7f7f) + 0x7f7f7f7f) | x) & 0x80808080;
        found = __funnelshift_l(zeros * 0x00204081, found, 4);  // The product has the four flags at its top.
    }
    return found;
}

// Only the bytes before `end` count.
DEVICE Packet packet_at(const Jpeg& jpeg, int first, int end) {
    Packet packet = {};
    end = min(end, jpeg.end - 1);  // What a byte is depends on the next.
    if (first >= end) return packet;
    const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(jpeg.file + first));
    packet.bytes = {{loaded.x, loaded.y, loaded.z, loaded.w}};
    const u32 previous = first > jpeg.scan ? byte_of(jpeg, first - 1) : 0;
    const u32 after = first + 16 < jpeg.end ? byte_of(jpeg, first + 16) : 0;
    // A byte is "full" if it is 255, which starts a marker unless a stuffed zero follows.
    const u32 full = matches(packet.bytes, after, 255, 255) & ~0u << max(jpeg.scan - first, 0);
    const u32 follows_full = full << 1 | (previous == 255), is_before_zero = matches(packet.bytes, after, 255, 0) >> 1;
    packet.data = ~follows_full & (~full | is_before_zero);
    if (full & (~is_before_zero | follows_full)) {  // Few packets have a marker.
        packet.restarts = full & matches(packet.bytes, after, 0xf8, 0xd0) >> 1;
        // Fill bytes may come before a marker. Before a stuffed zero, libjpeg's two readers disagree on them.
        packet.ends = full & ~(full >> 1) & ~packet.restarts & (~is_before_zero | follows_full);
    }
    const u32 inside = (1u << min(end - first, 16)) - (1u << max(jpeg.scan - first, 0));
    packet.data &= inside, packet.restarts &= inside, packet.ends &= inside;
    return packet;
}

DEVICE u32 sum_up_to_lane(u32 value) {
    for (int distance = 1; distance < 32; distance *= 2) {
        const u32 other = __shfl_up_sync(~0u, value, distance);
        if (threadIdx.x % 32 >= distance) value += other;
    }
    return value;
}

KERNEL jpeg_count(const Jpeg* __restrict__ jpegs, const int* __restrict__ part_owners, Part* parts) {
    __shared__ Part found;
    const Jpeg& jpeg = jpegs[part_owners[blockIdx.x]];
    const int t = threadIdx.x, start = start_of_part(jpeg, blockIdx.x - jpeg.first_part);
    if (t == 0) found = {NO_END, 0, 0};
    __syncthreads();
    u32 counts = 0;  // data bytes, and above them restarts
    // Only the part that turns out to have the scan's end counts a second time, up to there.
    for (int end = NO_END;; end = found.end) {
        counts = 0;
#pragma unroll 1
        for (int at = start + 16 * t; at < start + PART_BYTES; at += CHUNK) {
            const Packet packet = packet_at(jpeg, at, end);
            if (packet.ends) atomicMin(&found.end, at + __ffs(packet.ends) - 1);
            counts += __popc(packet.data) | __popc(packet.restarts) << 16;
        }
        __syncthreads();
        if (found.end == end) break;
    }
    counts = sum_up_to_lane(counts);
    if (t % 32 == 31) atomicAdd(&found.bytes, counts & 0xffff), atomicAdd(&found.restarts, counts >> 16);
    __syncthreads();
    if (t == 0) parts[blockIdx.x] = found;
}

// Writes bytes [first, end) of `staged` as big-endian words. Those that share a word with another chunk's go singly.
DEVICE void write_chunk(const u32* staged, u32 first, u32 end, u8* out) {
    const u32 t = threadIdx.x, first_whole = (first + 3) / 4, end_whole = max(end / 4, first_whole);
#pragma unroll
    for (u32 k = 0; k < CHUNK / 4; k += THREADS) {
        const u32 word = first_whole + k + t;
        if (word < end_whole) reinterpret_cast<u32*>(out)[word] = __byte_perm(staged[word], 0, 0x0123);
    }
    if (t >= 8) return;
    const u32 byte = t < 4 ? first + t : 4 * end_whole + t - 4;
    if (byte < (t < 4 ? min(4 * first_whole, end) : end)) out[byte ^ 3] = reinterpret_cast<const u8*>(staged)[byte];
}

// `bounds` gets the bit at which each segment ends.
KERNEL jpeg_unstuff(const Jpeg* __restrict__ jpegs, const int* __restrict__ part_owners, int* statuses,
                    const Part* __restrict__ parts, u8* clean, u32* bounds) {
    __shared__ Part before;
    __shared__ u32 warp_sums[THREADS / 32], staged[CHUNK / 4 + 1];
    const int t = threadIdx.x, which = part_owners[blockIdx.x];
    const Jpeg& jpeg = jpegs[which];
    const int part = blockIdx.x - jpeg.first_part, end = parts[blockIdx.x].end;
    if (t == 0) before = {NO_END, 0, 0};
    __syncthreads();
    for (int k = t; k < part; k += THREADS) {
        const Part& earlier = parts[jpeg.first_part + k];
        atomicMin(&before.end, earlier.end);
        atomicAdd(&before.bytes, earlier.bytes), atomicAdd(&before.restarts, earlier.restarts);
    }
    __syncthreads();
    if (before.end != NO_END) return;

    clean += jpeg.first_byte, bounds += jpeg.first_segment;
    const u32 expected = jpeg.restarts;
    const int start = start_of_part(jpeg, part), stop = min(min(end, jpeg.end), start + PART_BYTES);
    u32 bytes = before.bytes, restarts = before.restarts;
#pragma unroll 1
    for (int chunk = start; chunk < stop; chunk += CHUNK) {
        const Packet packet = packet_at(jpeg, chunk + 16 * t, stop);
        const u32 own = __popc(packet.data) | __popc(packet.restarts) << 16;
        u32 earlier = sum_up_to_lane(own), total = 0;
        if (t % 32 == 31) warp_sums[t / 32] = earlier;
        __syncthreads();
        for (int warp = 0; warp < THREADS / 32; ++warp) {
            total += warp_sums[warp], earlier += warp < t / 32 ? warp_sums[warp] : 0;
        }
        const u32 to = bytes + ((earlier - own) & 0xffff);
        u32 segment = restarts + ((earlier - own) >> 16);
        // libjpeg ignores a restart after the last segment, and all that follows it.
        for (u32 left = packet.restarts; left && segment <= expected; left &= left - 1, ++segment) {
            const int k = __ffs(left) - 1;
            bounds[segment] = 8 * (to + __popc(packet.data & ((1u << k) - 1)));
            const u32 number = byte_of(jpeg, chunk + 16 * t + k + 1) % 8;
            if (segment < expected && number != segment % 8) refuse(statuses, which, Status::BAD_MARKER);
        }
        const u32 lead = bytes % 4;
        u8* at = reinterpret_cast<u8*>(staged) + (to - bytes + lead);
#pragma unroll
        for (int k = 0; k < 16; ++k) {
            if (packet.data >> k & 1) *at++ = packet.byte(k);
        }
        __syncthreads();
        write_chunk(staged, lead, lead + (total & 0xffff), clean + (bytes - lead));
        bytes += total & 0xffff, restarts += total >> 16;
    }
    if (t != 0 || (end == NO_END && part + 1 < jpeg.parts)) return;
    const bool ends_image = end != NO_END && byte_of(jpeg, end + 1) == 0xd9;
    if (!ends_image || restarts < expected) refuse(statuses, which, Status::BAD_MARKER);
    if (restarts == expected) bounds[expected] = 8 * bytes;
}
