// Walking the symbols of one piece of a scan, without decoding the AC coefficients.
#include "jpeg_huffman.cuh"

// A state is where a decoder stands between two symbols, in 16 bits: how far into a piece, the block of the MCU, and
// the place in that block's zigzag.
DEVICE u32 state_of(int bit, int block, int k) { return bit | k << 6 | block << 12; }
DEVICE int bit_in(u32 state) { return state & 63; }
DEVICE int place_in(u32 state) { return state >> 6 & 63; }
DEVICE int block_in(u32 state) { return state >> 12; }

// A tally's flags. A suspect piece has a bad code or the end of a segment in it.
constexpr u32 RESTARTED = 1, SUSPECT = 2;

// One turn of a walk takes fewer bits than this.
constexpr int TURN_BITS = 64;

// A piece and what a walk may read past it. The length is odd, so that neighbouring threads use different banks.
using PieceWords = u32[PIECE / 32 + 3];

// One file's unstuffed scan, in a block's shared memory.
struct Scan {
    Tables tables[3];
    Jpeg jpeg;
    const u32 *words, *bounds;
    u32 bits;
    int pieces;
    // A flat MCU has no DC difference and no AC coefficient. Its bits are `flat` under `flat_mask`.
    u32 flat, flat_mask, flat_length;
};

// False if the file has a status.
DEVICE bool begin_scan(Scan& scan, const Jpeg* __restrict__ jpegs, const int* statuses, int which, const u8* clean,
                       const u32* bounds) {
    if (!begin_file(scan.jpeg, jpegs, statuses, which)) return false;
    if (threadIdx.x == 0) {
        scan.words = reinterpret_cast<const u32*>(clean + scan.jpeg.first_byte);
        scan.bounds = bounds + scan.jpeg.first_segment;
        scan.bits = __ldg(scan.bounds + scan.jpeg.restarts);
        scan.pieces = (scan.bits + PIECE - 1) / PIECE;
    }
    __syncthreads();
    return true;
}

// All the block calls it before any walk.
DEVICE void load_tables(Scan& scan, const Tables* __restrict__ tables) {
    for (int c = 0; c < scan.jpeg.components; ++c) copy_to_shared(scan.tables[c], tables[c]);
    __syncthreads();
    if (threadIdx.x == 0) {
        u32 flat = 0, length = 0;
#pragma unroll 1
        for (int k = 0; k < 2 * scan.jpeg.per_mcu; ++k) {
            const u32 code = scan.tables[component_of(scan.jpeg, k / 2)].flat_codes[k % 2];
            flat |= (code & 0xffff0000) >> min(length, 31u), length += code & 0xffff;
        }
        const bool fits = length <= 32;  // If not, no bits match.
        scan.flat = fits ? flat : 1, scan.flat_mask = fits ? ~0u << (32 - length) : 0, scan.flat_length = length;
    }
    __syncthreads();
}

DEVICE void load_piece(const Scan& scan, int piece, PieceWords& words) {
    constexpr int COUNT = sizeof(PieceWords) / 4;
#pragma unroll
    for (int k = 0; k < COUNT; k += 4) {
        const uint4 four = __ldg(reinterpret_cast<const uint4*>(scan.words + piece * (PIECE / 32) + k));
        words[k] = four.x, words[k + 1] = four.y, words[k + 2] = four.z;
        if (k + 3 < COUNT) words[k + 3] = four.w;
    }
}

// The segment that has this bit, or the last.
DEVICE int segment_at(const Scan& scan, u32 bit) {
    int low = 0;
    for (int high = scan.jpeg.restarts; low < high;) {
        const int middle = (low + high) / 2;
        if (__ldg(scan.bounds + middle) <= bit) low = middle + 1; else high = middle;
    }
    return low;
}

// Passes more AC symbols of a block, with no branch. `progress` has the bits used so far, of `bits` and `more`, in its
// low byte and the place in the zigzag above that, so one sum adds a skip. The place stays below `limit`.
DEVICE u32 skip_symbols(const Tables& tables, u32 bits, u32 more, u32 progress, u32 limit) {
#pragma unroll
    for (int k = 0; k < 3; ++k) {
        const u32 next = progress + tables.skips[__funnelshift_l(more, bits, progress) >> (32 - SKIP_BITS)];
        if (!(progress & (32 | SKIP_ENDS_BLOCK)) && next < limit << 8) progress = next;
    }
    return progress;
}

// Walks from `state` until it has passed bit `end` of the piece, and adds to `tally`. Returns the next piece's state.
//
// The `observer` hears of each block's start, of each MCU's and segment's end, and of each bad code. If it has no need
// of `EVERY_BLOCK`, a flat MCU takes one turn, for a white background has a block in every few bits.
template <typename Observer>
DEVICE u32 walk(const Scan& scan, const PieceWords& words, int piece, u32 state, int end, Tally& tally,
                Observer& observer) {
    const u32 origin = (u32)piece * PIECE, components = scan.jpeg.component_of_block;
    const u32 flat = scan.flat, flat_mask = scan.flat_mask, flat_skip = scan.flat_length | SKIP_ENDS_BLOCK;
    const int per_mcu = scan.jpeg.per_mcu;
    const auto end_of = [&](int segment) { return (int)min(__ldg(scan.bounds + segment) - origin, 2u * PIECE); };
    int at = bit_in(state), block = block_in(state), k = place_in(state);
    int segment = segment_at(scan, origin + at), bound = end_of(segment);
    end = min((u32)end, scan.bits - origin);
    // The lanes of a warp are all at different places, so the usual turn selects where it could branch.
    while (at < end) {
        const u32* word = words + at / 32u;
        const u32 bits = __funnelshift_l(word[1], word[0], at), more = __funnelshift_l(word[2], word[1], at);
        const int component = components >> 2 * block & 3;
        const Tables& tables = scan.tables[component];
        const bool is_dc = k == 0, has_room = at + TURN_BITS < bound;
        u32 entry = look_up(tables.table[!is_dc], bits);
        const auto take_symbol = [&] {
            const u32 difference = is_dc ? value_of(bits, entry) : 0;
#pragma unroll
            for (int c = 0; c < 3; ++c) tally.dc[c] += c == component ? difference : 0;
            if (is_dc) observer.block_starts(tally, block, component, origin + at + length_in(entry));
            tally.blocks += is_dc, k += step_in(entry);
            if ((entry == NO_CODE) | ((k > 64) & (size_in(entry) != 0))) observer.bad_code(tally);
        };
        if ((entry == 0) | !has_room) {
            if (entry == 0) entry = search_file(scan.jpeg, 2 * component + !is_dc, bits >> 16);
            if (at + length_in(entry) >= bound) {
                if (at + length_in(entry) == bound) take_symbol();  // Otherwise this is the padding before a marker.
                observer.segment_ends(tally, segment, k > 0 && k < 64);
                at = bound, k = block = 0;
                if (segment < scan.jpeg.restarts) {
                    tally = {{0, 0, 0}, 0, RESTARTED | SUSPECT};
                    bound = end_of(++segment);
                }
                continue;
            }
        }
        const bool is_flat = !Observer::EVERY_BLOCK & has_room & ((((bits & flat_mask) ^ flat) | block | k) == 0);
        take_symbol();
        u32 progress = skip_symbols(tables, bits, more, length_in(entry) + (k << 8), has_room ? 64 : 0);
        if (is_flat) progress = flat_skip, block = per_mcu - 1, tally.blocks += per_mcu - 1;
        const bool ends_block = progress & (64 << 8 | SKIP_ENDS_BLOCK), ends_mcu = ends_block & (block == per_mcu - 1);
        at += progress & 63, k = ends_block ? 0 : progress >> 8, block = ends_mcu ? 0 : block + ends_block;
        if (ends_mcu) observer.mcu_ends();
    }
    return state_of(max(at - PIECE, 0), block, k);
}

// For a walk whose start may be wrong. Whatever `jpeg_locate` must look at makes the piece suspect.
struct Trial {
    static constexpr bool EVERY_BLOCK = false;
    DEVICE void block_starts(const Tally&, int, int, u32) {}
    DEVICE void mcu_ends() {}
    DEVICE void bad_code(Tally& tally) { tally.flags |= SUSPECT; }
    DEVICE void segment_ends(Tally& tally, int, bool) { tally.flags |= SUSPECT; }
};

// One piece's tally fits in 64 bits.
DEVICE u64 packed(const Tally& tally) {
    const u32 low = (tally.dc[0] & 0xffff) | tally.dc[1] << 16;
    return (u64)((tally.dc[2] & 0xffff) | tally.flags << 16 | tally.blocks << 18) << 32 | low;
}

DEVICE Tally unpacked(u64 tally) {
    return {{(u32)tally, (u32)tally >> 16, (u32)(tally >> 32)}, (u32)(tally >> 50), (u32)(tally >> 48) & 3};
}

// Returns the state in the next piece.
DEVICE u32 try_piece(const Scan& scan, const PieceWords& words, int piece, u32 state, u64& packed_tally) {
    Tally tally = {};
    Trial trial;
    state = walk(scan, words, piece, state, PIECE, tally, trial);
    packed_tally = packed(tally);
    return state;
}
