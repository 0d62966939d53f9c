// Following the true states through the pieces of a file, from its start. Each thread has a run of pieces.
#include "jpeg_guess.cuh"

// Where the true state was not tried, one thread must walk. After this many pieces the CPU is the quicker.
constexpr int MOST_SERIAL_PIECES = 8192;

DEVICE u32 slot_that_has(const States& states, u32 state) {
    const u32 slot = slot_for(states, state);
    return slot != LOST && states.state[slot] == state ? slot : LOST;
}

// The links of a part's last piece are to its `exits`. This makes them links to the next part's first piece.
DEVICE u64 across_parts(u64 links, const States& exits, const States& starts) {
#pragma unroll 1
    for (u32 slot = 0; slot < TRIED_SLOTS; ++slot) {
        const u32 exit = follow(links, slot);
        if (exit != LOST) links = with_link(links, slot, slot_that_has(starts, exits.state[exit]));
    }
    return links;
}

// The links from the first piece of a run to the first of the next.
DEVICE u64 link_run(const Scan& scan, Piece* pieces, const States* __restrict__ exits, int first, int end) {
    u64 through = 0xfedcba9876543210;
    for (int at = first; at < min(end, scan.pieces - 1); ++at) {
        u64 links = pieces[at].links, further = 0;
        if ((at + 1) % PART_PIECES == 0) {
            pieces[at].links = links = across_parts(links, exits[at / PART_PIECES], pieces[at + 1].starts);
        }
#pragma unroll
        for (u32 slot = 0; slot <= LOST; ++slot) further |= (u64)follow(links, follow(through, slot)) << 4 * slot;
        through = further;
    }
    return through;
}

// Goes through a run from a true slot, and walks the pieces whose link is lost. Returns the next run's true slot.
DEVICE u32 mend_run(const Scan& scan, PieceWords& words, Piece* pieces, int first, int end, u32 slot, int& walked) {
    for (int at = first; at < min(end, scan.pieces - 1); ++at) {
        Piece& piece = pieces[at];
        if (follow(piece.links, slot) == LOST) {
            load_piece(scan, at, words);
            const u32 state = try_piece(scan, words, at, piece.starts.state[slot], piece.tallies[slot]);
            u32 next = slot_that_has(pieces[at + 1].starts, state);
            if (next == LOST) next = SPARE, pieces[at + 1].starts.state[SPARE] = state;
            piece.links = with_link(piece.links, slot, next), ++walked;
        }
        slot = follow(piece.links, slot);
    }
    return slot;
}

DEVICE Tally join(const Tally& a, const Tally& b) {
    if (b.flags & RESTARTED) return b;
    return {{a.dc[0] + b.dc[0], a.dc[1] + b.dc[1], a.dc[2] + b.dc[2]}, a.blocks + b.blocks, a.flags};
}

// The tallies of all the threads before this one, joined.
static DEVICE Tally join_earlier(Tally sum) {
    __shared__ Tally sums[THREADS];
    const int t = threadIdx.x;
    for (int distance = 1;; distance *= 2) {
        sums[t] = sum;
        __syncthreads();
        if (distance == THREADS) return t ? sums[t - 1] : Tally{};
        if (t >= distance) sum = join(sums[t - distance], sum);
        __syncthreads();
    }
}

KERNEL jpeg_settle(const Jpeg* __restrict__ jpegs, int* statuses, const Tables* __restrict__ tables, const u8* clean,
                   const u32* bounds, Piece* pieces, const States* __restrict__ exits, Settled* settled) {
    __shared__ Scan scan;
    __shared__ PieceWords words;
    __shared__ u64 run_links[THREADS];
    __shared__ u8 true_slots[THREADS];
    __shared__ int walked;
    if (!begin_scan(scan, jpegs, statuses, blockIdx.x, clean, bounds)) return;
    // An empty segment lies in no piece, so no walk would miss its blocks.
    for (int k = threadIdx.x; k <= scan.jpeg.restarts; k += THREADS) {
        if (scan.bounds[k] == (k ? scan.bounds[k - 1] : 0)) refuse(statuses, blockIdx.x, Status::BAD_SCAN);
    }
    const i64 first_piece = (i64)scan.jpeg.first_part * PART_PIECES;
    pieces += first_piece, settled += first_piece;
    // Short runs would lengthen the one thread's way through them by more than they save the others.
    const int t = threadIdx.x, length = max((scan.pieces + THREADS - 1) / THREADS, 6);
    const int first = t * length, end = min(first + length, scan.pieces);
    run_links[t] = link_run(scan, pieces, exits + scan.jpeg.first_part, first, end);
    load_tables(scan, tables + 3ll * blockIdx.x);
    if (t == 0) {
        const int runs = (scan.pieces + length - 1) / length;
        int count = 0;
        u32 slot = 0;
        for (int run = 0; run < runs && count <= MOST_SERIAL_PIECES; ++run) {
            for (u32 next; run < runs && (next = follow(run_links[run], slot)) != LOST; ++run) {
                true_slots[run] = slot, slot = next;
            }
            if (run == runs) break;
            true_slots[run] = slot, slot = mend_run(scan, words, pieces, run * length, (run + 1) * length, slot, count);
        }
        walked = count;
    }
    __syncthreads();
    if (walked > MOST_SERIAL_PIECES) return refuse(statuses, blockIdx.x, Status::NOT_SETTLED);

    // No piece comes after the last, so its tally is not needed, and `jpeg_locate` always looks at it.
    const auto tally_of = [&](int at, u32 slot) {
        return at + 1 < scan.pieces ? unpacked(pieces[at].tallies[slot]) : Tally{{0, 0, 0}, 0, SUSPECT};
    };
    const u32 first_slot = first < end ? true_slots[t] : 0;
    Tally sum = {};
    for (int at = first, slot = first_slot; at < end; slot = follow(pieces[at++].links, slot)) {
        sum = join(sum, tally_of(at, slot));
    }
    sum = join_earlier(sum);
    for (int at = first, slot = first_slot; at < end; slot = follow(pieces[at++].links, slot)) {
        const Tally own = tally_of(at, slot);
        settled[at] = {pieces[at].starts.state[slot], {{sum.dc[0], sum.dc[1], sum.dc[2]}, sum.blocks, own.flags}};
        sum = join(sum, own);
    }
}
