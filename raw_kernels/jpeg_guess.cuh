// Finding the states in which each piece of a Huffman stream may start, in parallel.
//
// A decoder that starts at a wrong bit falls into step sooner or later; the idea is Weissenberger and Schmidt's (arXiv
// 2111.09219). So a decoder starts in every piece, and goes on until it enters a piece in a state that another has
// entered it in. Each piece remembers all such states, and where they lead. In a file that is slow to fall into step,
// the true decoder then has many others to meet, and not only its neighbour, which keeps the longest wait short.
#include "jpeg_walk.cuh"

// A piece has a slot for each state. The last two slots have other uses.
constexpr u32 TRIED_SLOTS = 14;
constexpr u32 SPARE = 14;  // for a true state that was not tried
constexpr u32 LOST = 15;   // A link to it says that the next piece has not tried the state.
constexpr u32 NO_STATE = 0xffff;

// Links are a slot of the next piece for each slot of this one, in four bits.
DEVICE u32 follow(u64 links, u32 slot) { return links >> 4 * slot & 15; }
DEVICE u64 with_link(u64 links, u32 slot, u32 next) { return (links & ~(15ull << 4 * slot)) | (u64)next << 4 * slot; }

// The slot that has this state, or else the first free one, or else LOST.
DEVICE u32 slot_for(const States& states, u32 state) {
#pragma unroll 1
    for (u32 slot = 0; slot < TRIED_SLOTS; ++slot) {
        if (states.state[slot] == state || states.state[slot] == NO_STATE) return slot;
    }
    return LOST;
}

// A block also takes the last pieces of the part before its own, so that its first piece has likely states too.
constexpr int OVERLAP = THREADS - PART_PIECES;

KERNEL jpeg_guess(const Jpeg* __restrict__ jpegs, const int* __restrict__ part_owners, const int* statuses,
                  const Tables* __restrict__ tables, const u8* clean, const u32* bounds, Piece* pieces, States* exits) {
    __shared__ Scan scan;
    __shared__ PieceWords words[THREADS];
    __shared__ States starts[THREADS + 1];
    __shared__ u64 links[THREADS];
    // The walks to come are packed, so that few warps run. Each is a slot and a piece, and no two share a piece.
    __shared__ u16 queue[THREADS];
    __shared__ int queued;
    const int t = threadIdx.x, which = part_owners[blockIdx.x];
    if (!begin_scan(scan, jpegs, statuses, which, clean, bounds)) return;
    const int first = (blockIdx.x - scan.jpeg.first_part) * PART_PIECES - OVERLAP;
    const int count = min(scan.pieces - first, THREADS);
    if (count <= OVERLAP) return;
    pieces += (i64)scan.jpeg.first_part * PART_PIECES;
    const bool has_piece = first + t >= 0 && t < count;
    if (has_piece) load_piece(scan, first + t, words[t]);
    constexpr Words UNUSED = {{~0u, ~0u, ~0u, ~0u}};
    for (int k = t; k < sizeof starts / 16; k += THREADS) reinterpret_cast<Words*>(starts)[k] = UNUSED;
    links[t] = ~0ull;
    if (t == 0) queued = 0;
    load_tables(scan, tables + 3ll * which);

    const auto enter = [&](int piece, u32 state) {
        const u32 slot = slot_for(starts[piece], state);
        if (slot != LOST && starts[piece].state[slot] == NO_STATE) {
            starts[piece].state[slot] = state;
            if (piece < count) queue[atomicAdd(&queued, 1)] = slot << 8 | piece;
        }
        return slot;
    };
    // The first walk only gives the next piece a likely state. Neighbours guess different blocks of the MCU, since
    // where all blocks look alike no decoder ever changes its guess.
    if (has_piece) {
        u64 unused;
        enter(t + 1, try_piece(scan, words[t], first + t, state_of(0, (first + t) % scan.jpeg.per_mcu, 0), unused));
        if (first + t == 0) enter(t, state_of(0, 0, 0));
    }
    while (true) {
        __syncthreads();
        const int waiting = queued;
        const u32 job = t < waiting ? queue[t] : 0, slot = job >> 8;
        __syncthreads();
        if (waiting == 0) break;
        if (t == 0) queued = 0;
        __syncthreads();
        if (t >= waiting) continue;
        const int piece = job & 255;
        u64 tally;
        const u32 state = try_piece(scan, words[piece], first + piece, starts[piece].state[slot], tally);
        if (piece >= OVERLAP) pieces[first + piece].tallies[slot] = tally;
        links[piece] = with_link(links[piece], slot, enter(piece + 1, state));
    }
    if (t >= OVERLAP && t < count) pieces[first + t].starts = starts[t], pieces[first + t].links = links[t];
    if (t == 0) exits[blockIdx.x] = starts[count];
}
