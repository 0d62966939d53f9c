// Finding where each block starts in a Huffman stream, in parallel.
//
// A decoder that starts at a wrong bit soon falls into step. So each piece starts from a guess, and starts again
// whenever the piece before it ends elsewhere, until nothing changes; that is the one true decoding. The idea is
// Weissenberger and Schmidt's (arXiv 2111.09219).
#include "jpeg_huffman.cuh"

// A tally's flags. After a restart it holds totals. A suspect piece has a bad code or the end of a segment in it.
constexpr u32 RESTARTED = 1, SUSPECT = 2;
constexpr u64 DC_FIELDS = 0xffffull | 0xffffull << 21 | 0xffffull << 42;

// Some streams never fall into step, and one thread must walk them. After this many pieces the CPU is the quicker.
constexpr int MOST_SERIAL_PIECES = 4096;

DEVICE Tally join(const Tally& a, const Tally& b) {
    return b.flags & RESTARTED ? b : Tally{(a.dc + b.dc) & DC_FIELDS, a.blocks + b.blocks, a.flags};
}

// One file's unstuffed scan, in a block's shared memory.
struct Scan {
    Table tables[6];
    Jpeg jpeg;
    const u32 *words, *bounds;
    u32 bits;
    int pieces;
};

// False if the file has a status.
DEVICE bool begin_scan(Scan& scan, const Jpeg* __restrict__ jpegs, const int* statuses, int which,
                       const Table* __restrict__ tables, const u8* clean, const u32* bounds) {
    if (!begin_file(scan.jpeg, jpegs, statuses, which)) return false;
    for (int k = 0; k < 2 * scan.jpeg.components; ++k) copy_table(scan.tables[k], tables[6ll * which + k]);
    if (threadIdx.x == THREADS - 1) {
        scan.words = reinterpret_cast<const u32*>(clean + scan.jpeg.first_byte);
        scan.bounds = bounds + scan.jpeg.first_segment;
        scan.bits = __ldg(scan.bounds + scan.jpeg.restarts);
        scan.pieces = (scan.bits + PIECE - 1) / PIECE;
    }
    __syncthreads();
    return true;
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

// The window's blocks lie component by component, and each component's row by row.
DEVICE void note_start(const Jpeg& jpeg, u32 number, int block, int component, Start start, Start* starts) {
    const u32 mcu = number / jpeg.per_mcu, x = mcu % jpeg.mcus_across - jpeg.mcu_left, y = mcu / jpeg.mcus_across - jpeg.mcu_top;
    if (x >= (u32)jpeg.mcu_width || y >= (u32)jpeg.mcu_height) return;
    const int first = first_block_of(jpeg, component), own = block - first;
    const int wide = (component ? jpeg.chroma_across : jpeg.across) - 1, down = component ? jpeg.chroma_down : jpeg.down;
    const int row = first * jpeg.mcu_height + ((y * down + (own >> wide)) << wide);
    starts[row * jpeg.mcu_width + (x << wide) + (own & wide)] = start;
}

// Passes a few AC symbols of one block that have short codes and end within `room`, with no branch. `used` of the `bits`
// are gone already. Returns how many are gone then, and leaves the last symbol in `entry`.
DEVICE int pass_symbols(const Table& table, u32 bits, int used, int room, int& k, u32& entry) {
    bool goes_on = true;
    bits <<= used, room = min(room, 32);
#pragma unroll
    for (int symbol = 0; symbol < 4; ++symbol) {
        const u32 next = table.fast[bits >> (32 - FAST_BITS)];
        bits = __funnelshift_l(0, bits, next);
        goes_on &= (next != 0) & (used + length_in(next) <= room) & (k < 64);
        if (goes_on) entry = next, used += length_in(next), k += next >> 9;
    }
    return used;
}

// Decodes the symbols that start in this piece, from `state` on, and adds them to `tally`.
//
// FINAL is for the true state, with the tally of all before. It notes the window's `starts`, and returns whether the
// piece is sound. As in libjpeg, whatever follows the last block of a segment is ignored.
template <bool FINAL>
DEVICE bool walk(const Scan& scan, int piece, State& state, Tally& tally, Start* starts) {
    const Jpeg& jpeg = scan.jpeg;
    const u32 end = min((piece + 1u) * PIECE, scan.bits), components = jpeg.component_of_block;
    const int per_mcu = jpeg.per_mcu;
    const auto blocks_before = [&](int segment) { return (u32)min(segment * jpeg.interval, jpeg.mcus) * per_mcu; };
    int segment = segment_at(scan, state.bit), block = state.place >> 8, k = state.place & 255;
    u32 bound = __ldg(scan.bounds + segment), wanted = blocks_before(segment + 1);
    bool is_sound = true;
    BitReader reader = {scan.words};
    reader.seek(state.bit);
    while (reader.at < end) {
        const int component = components >> 2 * block & 3;
        const u32 bits = reader.peek();
        u32 entry = look_up(scan.tables[2 * component + (k > 0)], bits);
        const u32 after = reader.at + length_in(entry);
        if (after <= bound) {  // Otherwise this is the padding before a marker.
            if (k == 0) {
                tally.dc = (tally.dc + ((u64)(value_of(bits, entry) & 0xffff) << 21 * component)) & DC_FIELDS;
                if (FINAL && tally.blocks < wanted) {
                    note_start(jpeg, tally.blocks, block, component, {after, (u32)(tally.dc >> 21 * component)}, starts);
                }
                ++tally.blocks;
            }
            k += step_in(entry);
            const bool is_unknown = entry == NO_CODE;
            const int room = min(end, bound - 1) - reader.at;
            reader.skip(pass_symbols(scan.tables[2 * component + 1], bits, length_in(entry), room, k, entry));
            is_sound &= !((is_unknown | ((k > 64) & (size_in(entry) != 0))) & (!FINAL || tally.blocks <= wanted));
            if (k >= 64) k = 0, block = block + 1 == per_mcu ? 0 : block + 1;
        }
        if (after >= bound) {
            if (!FINAL || tally.blocks < wanted + (k > 0)) is_sound = false;
            reader.seek(bound);
            k = block = 0;
            if (segment == jpeg.restarts) break;
            tally = {0, wanted, RESTARTED};
            ++segment;
            bound = __ldg(scan.bounds + segment), wanted = blocks_before(segment + 1);
        }
    }
    state = {reader.at, (u32)(block << 8 | k)};
    return is_sound;
}

// Walks a piece from a start that may be wrong. Returns where it ends.
DEVICE State try_piece(const Scan& scan, int number, State state, Piece& piece) {
    Tally tally = {};
    piece.start = state;
    if (!walk<false>(scan, number, state, tally, nullptr)) tally.flags |= SUSPECT;
    piece.tally = tally;
    return state;
}

// Each round settles at least one more piece, as far as the part's first piece can be trusted.
KERNEL jpeg_guess(const Jpeg* __restrict__ jpegs, const int* __restrict__ part_owners, const int* statuses,
                  const Table* __restrict__ tables, const u8* clean, const u32* bounds, Part* parts, Piece* pieces) {
    __shared__ Scan scan;
    __shared__ State starts[THREADS + 1];
    __shared__ u16 queue[THREADS];  // The pieces to walk again are packed, so that few warps run.
    __shared__ int queued;
    if (!begin_scan(scan, jpegs, statuses, part_owners[blockIdx.x], tables, clean, bounds)) return;
    const int t = threadIdx.x, first = (blockIdx.x - scan.jpeg.first_part) * THREADS;
    const int count = min(scan.pieces - first, THREADS);
    if (count <= 0) return;
    pieces += (i64)blockIdx.x * THREADS;
    starts[t] = {(u32)(first + t) * PIECE, 0}, queue[t] = t;
    if (t == 0) queued = count, starts[THREADS] = {};
    while (true) {
        __syncthreads();
        const int waiting = queued, piece = queue[t];
        const State start = starts[piece];
        __syncthreads();
        if (waiting == 0) break;
        if (t == 0) queued = 0;
        __syncthreads();
        if (t >= waiting) continue;
        const State end = try_piece(scan, first + piece, start, pieces[piece]);
        if (end != starts[piece + 1]) {
            starts[piece + 1] = end;
            if (piece + 1 < count) queue[atomicAdd(&queued, 1)] = piece + 1;
        }
    }
    if (t == 0) parts[blockIdx.x].exit = starts[count];
}

// A thread starts each part from where the one before ends, and goes on until it meets a start that it already has.
// That is soon, but if it passes the part's end, the next part goes again. False if that takes too long.
static DEVICE bool join_parts(const Scan& scan, Part* parts, Piece* pieces) {
    __shared__ int longest, has_changed;
    const int t = threadIdx.x, count = (scan.pieces + THREADS - 1) / THREADS;
    for (int first = 1, spent = 0; first < count;) {
        const int part = first + t, end = min((part + 1) * THREADS, scan.pieces);
        State state = part < count ? parts[part - 1].exit : State{};
        if (t == 0) longest = has_changed = 0;
        __syncthreads();
        int at = part * THREADS;
        for (; at < end && state != pieces[at].start; ++at) state = try_piece(scan, at, state, pieces[at]);
        if (at > part * THREADS) atomicMax(&longest, at - part * THREADS);
        if (part < count && at == end && state != parts[part].exit) parts[part].exit = state, has_changed = 1;
        __syncthreads();
        spent += longest, first += has_changed ? 0 : THREADS;
        __syncthreads();
        if (spent > MOST_SERIAL_PIECES) return false;
    }
    return true;
}

// Replaces each piece's tally by that of all before it. Its flags stay its own.
static DEVICE void sum_tallies(const Scan& scan, Piece* pieces) {
    __shared__ Tally sums[THREADS];
    const int t = threadIdx.x;
    Tally carried = {};
    for (int first = 0; first < scan.pieces; first += THREADS) {
        const bool is_piece = first + t < scan.pieces;
        const Tally own = is_piece ? pieces[first + t].tally : Tally{};
        Tally sum = own;
        for (int distance = 1;; distance *= 2) {
            sums[t] = sum;
            __syncthreads();
            if (distance == THREADS) break;
            if (t >= distance) sum = join(sums[t - distance], sum);
            __syncthreads();
        }
        const Tally before = t ? join(carried, sums[t - 1]) : carried;
        if (is_piece) pieces[first + t].tally = {before.dc, before.blocks, own.flags};
        carried = join(carried, sums[THREADS - 1]);
        __syncthreads();
    }
}

KERNEL jpeg_settle(const Jpeg* __restrict__ jpegs, int* statuses, const Table* __restrict__ tables, const u8* clean,
                   const u32* bounds, Part* parts, Piece* pieces) {
    __shared__ Scan scan;
    if (!begin_scan(scan, jpegs, statuses, blockIdx.x, tables, clean, bounds)) return;
    // An empty segment lies in no piece, so no walk would miss its blocks.
    for (int k = threadIdx.x; k <= scan.jpeg.restarts; k += THREADS) {
        if (scan.bounds[k] == (k ? scan.bounds[k - 1] : 0)) refuse(statuses, blockIdx.x, Status::BAD_SCAN);
    }
    pieces += (i64)scan.jpeg.first_part * THREADS;
    if (join_parts(scan, parts + scan.jpeg.first_part, pieces)) {
        sum_tallies(scan, pieces);
    } else {
        refuse(statuses, blockIdx.x, Status::NOT_SETTLED);
    }
}

KERNEL jpeg_locate(const Jpeg* __restrict__ jpegs, const int* __restrict__ part_owners, int* statuses,
                   const Table* __restrict__ tables, const u8* clean, const u32* bounds,
                   const Piece* __restrict__ pieces, Start* starts) {
    __shared__ Scan scan;
    const int which = part_owners[blockIdx.x];
    if (!begin_scan(scan, jpegs, statuses, which, tables, clean, bounds)) return;
    const Jpeg& jpeg = scan.jpeg;
    const int number = (blockIdx.x - jpeg.first_part) * THREADS + threadIdx.x;
    if (number >= scan.pieces) return;
    pieces += (i64)blockIdx.x * THREADS + threadIdx.x;
    Piece piece = pieces[0];
    if (!(piece.tally.flags & SUSPECT) && number + 1 < scan.pieces) {
        const u32 per_row = jpeg.mcus_across * jpeg.per_mcu;
        const bool is_above = pieces[1].tally.blocks <= jpeg.mcu_top * per_row;
        if (is_above || piece.tally.blocks >= (jpeg.mcu_top + jpeg.mcu_height) * per_row) return;
    }
    if (!walk<true>(scan, number, piece.start, piece.tally, starts + jpeg.first_block)) refuse(statuses, which, Status::BAD_SCAN);
}
