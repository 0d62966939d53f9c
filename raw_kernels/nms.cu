// Greedy NMS for a batch, with no wait for the host: pick the candidates, rank them, and then for each chunk of the
// ranking mark which pairs overlap and scan the marks. Only one chunk's marks are held, however many boxes come.
// Every array has a row for each image. `counts` holds the numbers of candidates, and `totals` of kept boxes.
#include "overlap.cuh"

DEVICE Real sort_key(Real score) { return score == score ? score : (Real)__int_as_float(0x7f800000); }

// Ties go to the lower index.
DEVICE bool comes_before(Real key, int index, Real other_key, int other_index) {
    return key > other_key || (key == other_key && index < other_index);
}

// Only if there is a least score. `counts` starts as zeros.
KERNEL nms_pick(const Real* scores, int images, int count, Real threshold, int* picked, int* counts) {
    FOR_EACH(at, (i64)images * count) {
        const i64 image = at / count;
        if (__ldg(scores + at) > threshold) picked[image * count + atomicAdd(counts + image, 1)] = (int)(at - image * count);
    }
}

// Sorts each run of candidates: a warp counts those that come before its own. It also clears the results.
KERNEL nms_rank(const Real* scores, const int* picked, int filters, int* counts, int count, int groups, int* order,
                int* removed, i64 most, i64* kept, i64* totals) {
    const int image = blockIdx.x / groups, group = blockIdx.x % groups, lane = threadIdx.x % 32;
    const int candidates = filters ? counts[image] : count, own = group * (THREADS / 32) + threadIdx.x / 32;
    for (i64 at = (i64)group * THREADS + threadIdx.x; at < most; at += (i64)groups * THREADS) kept[image * most + at] = -1;
    if (group == 0 && threadIdx.x == 0) {
        totals[image] = 0;
        if (!filters) counts[image] = count;
    }
    if (own >= candidates) return;
    const i64 row = (i64)image * count;
    const int index = filters ? __ldg(picked + row + own) : own, start = own / NMS_RUN * NMS_RUN;
    const Real key = sort_key(__ldg(scores + row + index));
    int rank = 0;
#pragma unroll 4
    for (int k = start + lane; k < start + min(candidates - start, NMS_RUN); k += 32) {
        const int other = filters ? __ldg(picked + row + k) : k;
        rank += comes_before(sort_key(__ldg(scores + row + other)), other, key, index);
    }
    for (int distance = 16; distance; distance /= 2) rank += __shfl_xor_sync(~0u, rank, distance);
    if (lane == 0) order[row + start + rank] = index, removed[row + own] = 0;
}

// Merges each pair of sorted runs. A thread finds by bisection where its few ranks start in the two.
KERNEL nms_merge(const Real* scores, const int* counts, int count, int shares, int run, const int* runs, int* merged) {
    const i64 row = (i64)(blockIdx.x / shares) * count, first = ((i64)(blockIdx.x % shares) * THREADS + threadIdx.x) * NMS_MERGED;
    const int candidates = counts[blockIdx.x / shares];
    if (first >= candidates) return;
    const int start = (int)(first / (2 * (i64)run) * 2 * run), done = (int)first - start;
    const int left_length = min(candidates - start, run), right_length = min(candidates - start - left_length, run);
    const int *left = runs + row + start, *right = left + left_length;
    const auto left_wins = [&](int i, int j) {
        const int a = __ldg(left + i), b = __ldg(right + j);
        return comes_before(sort_key(__ldg(scores + row + a)), a, sort_key(__ldg(scores + row + b)), b);
    };
    int i = max(done - right_length, 0);
    for (int high = min(done, left_length); i < high;) {
        const int middle = i + (high - i) / 2;
        if (left_wins(middle, done - 1 - middle)) i = middle + 1;
        else high = middle;
    }
    for (int k = done, j = done - i; k < min(done + NMS_MERGED, left_length + right_length); ++k) {
        const bool takes_left = j == right_length || (i < left_length && left_wins(i, j));
        merged[row + start + k] = takes_left ? __ldg(left + i++) : __ldg(right + j++);
    }
}

// A box, and how much it may share with another and surely stay under the threshold: the sum of their two allowances.
struct alignas(16) Rival {
    Box box;
    Real allowance;
    i64 label;
};

// An IoU exceeds t only if the shared area exceeds t / (1 + t) of the two areas. A hundredth less covers all rounding.
DEVICE Real allowance_of(const Box& box, int columns, Real threshold) {
    const Real area = (box.c - box.a) * (box.d - box.b), none = -(Real)__int_as_float(0x7f800000);
    return columns == 4 && threshold > 0 && area > 0 ? Real(0.99) * threshold / (1 + threshold) * area : none;
}

// A bit for each of the `better` boxes among `wanted` that suppresses this one.
DEVICE u32 suppressors(const Rival (&better)[32], u32 wanted, const Rival& own, int columns, Real threshold) {
    u32 word = 0;
#pragma unroll 8
    for (int k = 31; k >= 0; --k) {  // Most pairs are ruled out here, with no division and no branch.
        const Box &p = better[k].box, &q = own.box;
        const Real shared = larger(smaller(p.c, q.c) - larger(p.a, q.a), 0) * (smaller(p.d, q.d) - larger(p.b, q.b));
        word = 2 * word + !(shared < better[k].allowance + own.allowance);
    }
    word &= wanted;
    const Box& box = own.box;
    for (u32 left = word; left; left &= left - 1) {
        const Rival& other = better[__ffs(left) - 1];
        const auto iou = [&] { return columns == 4 ? upright_iou(other.box, box) : rotated_iou(other.box, box); };
        if (other.label != own.label || !(iou() > threshold)) word ^= left & -left;
    }
    return word;
}

DEVICE u32 low_bits(i64 count) { return count >= 32 ? ~0u : count > 0 ? (1u << count) - 1 : 0; }

// Each thread has a box of the chunk, and its block compares them with 32 better ones: of the chunk, or in the second
// half of the parts, of those that earlier chunks kept. A box's marks say which of the chunk suppress it. They lie in
// fours of words, with the boxes side by side, so that `nms_scan` loads them widely.
KERNEL nms_mark(const Real* boxes, int columns, const i64* labels, int has_labels, Real threshold, const int* order,
                const int* counts, int count, int start, int tiles, int parts, i64 most, const i64* kept,
                const i64* totals, int* marks, int* removed) {
    __shared__ Rival better[32];
    const int part = blockIdx.x % parts, tile = blockIdx.x / parts % tiles, image = blockIdx.x / parts / tiles;
    const int width = tiles * THREADS, length = min(counts[image] - start, width), own = tile * THREADS + threadIdx.x;
    const bool is_earlier = 32 * part >= width;
    const i64 first_rank = 32 * part - (is_earlier ? width : 0);
    const i64 end = is_earlier ? totals[image] : (tile + 1) * THREADS;
    if (tile * THREADS >= length || first_rank >= end || totals[image] >= most) return;
    const i64 row = (i64)image * count;
    const auto rival_at = [&](i64 index) {
        const Box box = box_at(boxes, row + index, columns);
        return Rival{box, allowance_of(box, columns, threshold), has_labels ? __ldg(labels + row + index) : 0};
    };
    const Rival rival = rival_at(order[row + start + min(own, length - 1)]);

    for (i64 first = first_rank; first < end; first += width) {
        if (threadIdx.x < 32) {
            const i64 at = min(first + threadIdx.x, (is_earlier ? end : length) - 1);
            better[threadIdx.x] = rival_at(is_earlier ? kept[image * most + at] : order[row + start + at]);
        }
        __syncthreads();
        const u32 wanted = own < length ? low_bits((is_earlier ? end : own) - first) : 0;
        const u32 word = suppressors(better, wanted, rival, columns, threshold);
        if (is_earlier && word) removed[row + start + own] = 1;
        if (!is_earlier) marks[(i64)image * width * (width / 32) + (part / 4 * width + own) * 4 + part % 4] = (int)word;
        __syncthreads();
    }
}

DEVICE u32 any_bits(const uint4& a) { return a.x | a.y | a.z | a.w; }
DEVICE u32 in_both(const uint4& a, const uint4& b) { return (a.x & b.x) | (a.y & b.y) | (a.z & b.z) | (a.w & b.w); }

// A block for each image, which takes a tile of the ranking at a time, with a thread for each box.
KERNEL nms_scan(const int* marks, const int* removed, const int* order, const int* counts, int count, int start,
                int tiles, i64 most, i64* kept, i64* totals) {
    static_assert(THREADS == 256, "a tile has two fours of words");
    __shared__ uint4 alive[NMS_CHUNK / 128], changes[2];
    const int image = blockIdx.x, t = threadIdx.x, width = tiles * THREADS, length = min(counts[image] - start, width);
    i64 total = totals[image];
    if (length <= 0 || total >= most) return;
    const i64 row = (i64)image * count + start;
    for (int tile = 0; tile * THREADS < length && total < most; ++tile) {
        const int own = tile * THREADS + t, index = order[row + min(own, length - 1)];
        const uint4* own_marks = reinterpret_cast<const uint4*>(marks) + (i64)image * width * (width / 128) + own;
        const uint4 low = __ldg(own_marks + 2 * tile * width), high = __ldg(own_marks + (2 * tile + 1) * width);
        u32 beaten = own >= length || removed[row + own];
#pragma unroll 8
        for (int k = 0; k < 2 * tile; ++k) beaten |= in_both(__ldg(own_marks + k * width), alive[k]);

        // A box lives if no living box suppresses it. All apply that rule at once until nothing changes. Each round
        // settles at least the best box that was in doubt, and real boxes take a few rounds.
        bool lives = !beaten;
        u32* words = reinterpret_cast<u32*>(alive + 2 * tile);
        for (bool has_changed = true; has_changed;) {
            const u32 votes = __ballot_sync(~0u, lives);
            if (t % 32 == 0) words[t / 32] = votes;
            __syncthreads();
            const bool lived = lives;
            lives = !(beaten | in_both(low, alive[2 * tile]) | in_both(high, alive[2 * tile + 1]));
            const u32 changed = __ballot_sync(~0u, lives != lived);
            if (t % 32 == 0) reinterpret_cast<u32*>(changes)[t / 32] = changed;
            __syncthreads();
            has_changed = any_bits(changes[0]) | any_bits(changes[1]);
        }
        int before = 0, found = 0;
#pragma unroll
        for (int warp = 0; warp < THREADS / 32; ++warp) {
            before += __popc(words[warp] & low_bits(t - 32 * warp)), found += __popc(words[warp]);
        }
        if (lives && total + before < most) kept[image * most + total + before] = index;
        total += found;
    }
    if (t == 0) totals[image] = total < most ? total : most;
}

// One block. Each round keeps the best box that is left, and lowers the scores of those that overlap it.
KERNEL soft_nms(const Real* boxes, const Real* scores, const i64* labels, int has_labels, int count, Real threshold,
                Real sigma, Real least, Real* left, i64* kept, Real* kept_scores, i64* total) {
    __shared__ Real best_scores[THREADS / 32];
    __shared__ int best_indices[THREADS / 32];
    int chosen = -1, found = 0;
    for (;; ++found) {
        Real best = least;
        int index = -1;
        const auto consider = [&](Real score, int other) {
            if (score > best || (score == best && other < index)) best = score, index = other;
        };
        const Box winner = chosen < 0 ? Box{} : box_at(boxes, chosen, 4);
        for (int k = threadIdx.x; k < count; k += THREADS) {
            Real score = chosen < 0 ? __ldg(scores + k) : k == chosen ? least : left[k];
            if (chosen >= 0 && score > least && !(has_labels && labels[k] != labels[chosen])) {
                const Real iou = upright_iou(winner, box_at(boxes, k, 4));
                if (iou > threshold) score *= sigma > 0 ? exp(-iou * iou / sigma) : 1 - iou;
            }
            left[k] = score;
            consider(score, k);
        }
        for (int distance = 16; distance; distance /= 2) {
            const Real score = __shfl_xor_sync(~0u, best, distance);
            consider(score, __shfl_xor_sync(~0u, index, distance));
        }
        if (threadIdx.x % 32 == 0) best_scores[threadIdx.x / 32] = best, best_indices[threadIdx.x / 32] = index;
        __syncthreads();
        for (int warp = 0; warp < THREADS / 32; ++warp) consider(best_scores[warp], best_indices[warp]);
        __syncthreads();
        if ((chosen = index) < 0) break;
        if (threadIdx.x == 0) kept[found] = index, kept_scores[found] = best;
    }
    if (threadIdx.x == 0) *total = found;
}
