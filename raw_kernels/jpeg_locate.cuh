// Checking a scan from its true states, and noting where each block of the window starts.
#include "jpeg_walk.cuh"

// The window's blocks lie component by component, and each component's row by row. This gives the index of one block
// of the MCU, for the MCU at any column and row of the window.
struct alignas(16) BlockIndex {
    int first, per_column, per_row;
};

DEVICE BlockIndex index_of_block(const Jpeg& jpeg, int block) {
    const int component = component_of(jpeg, block), first = first_block_of(jpeg, component), own = block - first;
    const int across = component ? jpeg.chroma_across : jpeg.across, down = component ? jpeg.chroma_down : jpeg.down;
    const int pitch = across * jpeg.mcu_width;
    return {first * jpeg.mcu_height * jpeg.mcu_width + own / across * pitch + own % across, across, down * pitch};
}

// Observes a walk from a true state. As in libjpeg, whatever follows the last block of a segment is ignored.
struct Locator {
    static constexpr bool EVERY_BLOCK = true;
    const Jpeg& jpeg;
    const BlockIndex* indices;
    Start* starts;
    u32 wanted;  // blocks in the segment
    int x, y;    // of the MCU, from the window's corner
    bool is_sound;

    DEVICE void enter_segment(int segment, int mcus_done) {
        const int first = min(segment * jpeg.interval, jpeg.mcus), mcu = first + mcus_done;
        wanted = min(jpeg.interval, jpeg.mcus - first) * jpeg.per_mcu;
        x = mcu % jpeg.mcus_across - jpeg.mcu_left, y = mcu / jpeg.mcus_across - jpeg.mcu_top;
    }
    DEVICE void block_starts(const Tally& tally, int block, int component, u32 bit) {
        if ((tally.blocks >= wanted) | ((u32)x >= (u32)jpeg.mcu_width) | ((u32)y >= (u32)jpeg.mcu_height)) return;
        const BlockIndex index = indices[block];
        const u32 dc = component == 0 ? tally.dc[0] : component == 1 ? tally.dc[1] : tally.dc[2];
        starts[index.first + x * index.per_column + y * index.per_row] = {bit, dc};
    }
    DEVICE void mcu_ends() {
        if (++x == jpeg.mcus_across - jpeg.mcu_left) x = -jpeg.mcu_left, ++y;
    }
    DEVICE void bad_code(const Tally& tally) { is_sound &= tally.blocks > wanted; }
    DEVICE void segment_ends(const Tally& tally, int segment, bool is_inside_block) {
        is_sound &= tally.blocks >= wanted + is_inside_block;
        enter_segment(segment + 1, 0);
    }
};

// Whether any of blocks [first, end) of a segment may be in the window.
DEVICE bool may_show(const Jpeg& jpeg, int segment, u32 first, u32 end) {
    if (first == end) return false;
    const u32 one = segment * jpeg.interval + first / jpeg.per_mcu;
    const u32 last = segment * jpeg.interval + (end - 1) / jpeg.per_mcu;
    const int top = one / jpeg.mcus_across, bottom = last / jpeg.mcus_across;
    const int left = one % jpeg.mcus_across, right = last % jpeg.mcus_across;
    if (bottom < jpeg.mcu_top || top >= jpeg.mcu_top + jpeg.mcu_height) return false;
    return top < bottom || (right >= jpeg.mcu_left && left < jpeg.mcu_left + jpeg.mcu_width);
}

KERNEL jpeg_locate(const Jpeg* __restrict__ jpegs, const int* __restrict__ part_owners, int* statuses,
                   const Tables* __restrict__ tables, const u8* clean, const u32* bounds,
                   const Settled* __restrict__ settled, Start* starts) {
    __shared__ Scan scan;
    __shared__ PieceWords words[PART_PIECES];
    __shared__ BlockIndex indices[16];
    __shared__ int queue[PART_PIECES], queued;  // The pieces to walk are packed, so that few warps run.
    const int t = threadIdx.x, which = part_owners[blockIdx.x];
    if (t == 0) queued = 0;
    if (!begin_scan(scan, jpegs, statuses, which, clean, bounds)) return;
    const Jpeg& jpeg = scan.jpeg;
    settled += (i64)jpeg.first_part * PART_PIECES;
    const auto segment_of = [&](int piece) {
        return segment_at(scan, (u32)piece * PIECE + bit_in(settled[piece].start));
    };
    const int own = (blockIdx.x - jpeg.first_part) * PART_PIECES + t;
    if (t < PART_PIECES && own < scan.pieces) {
        const Tally& before = settled[own].before;
        if (before.flags & SUSPECT || may_show(jpeg, segment_of(own), before.blocks, settled[own + 1].before.blocks)) {
            queue[atomicAdd(&queued, 1)] = own;
        }
    }
    if (t < jpeg.per_mcu) indices[t] = index_of_block(jpeg, t);
    __syncthreads();
    if (queued == 0) return;
    const int piece = t < queued ? queue[t] : -1;
    if (piece >= 0) load_piece(scan, piece, words[t]);
    load_tables(scan, tables + 3ll * which);
    if (piece < 0) return;

    const u32 state = settled[piece].start;
    Tally tally = settled[piece].before;
    Locator locator = {jpeg, indices, starts + jpeg.first_block, 0, 0, 0, true};
    // The tally counts the block that the piece starts inside of.
    locator.enter_segment(segment_of(piece), (tally.blocks - (place_in(state) > 0)) / jpeg.per_mcu);
    const int end = PIECE + (piece + 1 < scan.pieces ? bit_in(settled[piece + 1].start) : 0);
    walk(scan, words[t], piece, state, end, tally, locator);
    if (!locator.is_sound) refuse(statuses, which, Status::BAD_SCAN);
}
