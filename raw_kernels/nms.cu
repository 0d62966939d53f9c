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

// Each thread has a box of the chunk, and its block compares them with a few better ones: of the chunk, or in the
// second half of the parts, of those that earlier chunks kept. A warp's votes are a word of marks.
KERNEL nms_mark(const Real* boxes, int columns, const i64* labels, int has_labels, Real threshold, const int* order,
                const int* counts, int count, int start, int tiles, int parts, i64 most, const i64* kept,
                const i64* totals, int* marks, int* removed) {
    __shared__ Box better[NMS_MARK_ROWS];
    __shared__ i64 their_labels[NMS_MARK_ROWS];
    const int part = blockIdx.x % parts, tile = blockIdx.x / parts % tiles, image = blockIdx.x / parts / tiles;
    const int width = tiles * THREADS, length = min(counts[image] - start, width), own = tile * THREADS + threadIdx.x;
    const bool is_earlier = part * NMS_MARK_ROWS >= width;
    const i64 end = is_earlier ? totals[image] : min(length, (tile + 1) * THREADS);
    if (tile * THREADS >= length || part * NMS_MARK_ROWS % width >= end || totals[image] >= most) return;
    const i64 row = (i64)image * count, index = row + order[row + start + min(own, length - 1)];
    const Box box = box_at(boxes, index, columns);
    const i64 label = has_labels ? __ldg(labels + index) : 0;

    for (i64 first = part * NMS_MARK_ROWS % width; first < end; first += width) {
        const int loaded = end - first < NMS_MARK_ROWS ? (int)(end - first) : NMS_MARK_ROWS;
        if ((int)threadIdx.x < loaded) {
            const i64 at = first + threadIdx.x, other = row + (is_earlier ? kept[image * most + at] : order[row + start + at]);
            better[threadIdx.x] = box_at(boxes, other, columns);
            their_labels[threadIdx.x] = has_labels ? __ldg(labels + other) : 0;
        }
        __syncthreads();
        u32 word = 0;
#pragma unroll 1
        for (int k = 0; k < loaded; ++k) {
            const bool may_lose = own < length && their_labels[k] == label && (is_earlier || first + k < own);
            const bool loses = may_lose && (columns == 4 ? upright_iou(better[k], box) : rotated_iou(better[k], box)) > threshold;
            const u32 votes = __ballot_sync(~0u, loses);
            if (is_earlier ? loses : (int)threadIdx.x % 32 == k) word = votes;
        }
        if (is_earlier && word) removed[row + start + own] = 1;
        if (!is_earlier && (int)threadIdx.x % 32 < loaded) {
            marks[((i64)image * width + first + threadIdx.x % 32) * (width / 32) + own / 32] = (int)word;
        }
        __syncthreads();
    }
}

// A block for each image, a word of the ranking at a time. Each warp has 4 of the word's boxes, and strikes out the
// later ones that those suppress. It loads their marks before it is known which are alive, to hide the wait.
KERNEL nms_scan(const int* marks, const int* removed, const int* order, const int* counts, int count, int start,
                int tiles, i64 most, i64* kept, i64* totals) {
    constexpr int ROWS = 32 / (THREADS / 32), SPANS = NMS_CHUNK / 32 / 32;
    __shared__ u32 own_word[NMS_CHUNK], dead[NMS_CHUNK / 32];
    const int image = blockIdx.x, thread = threadIdx.x, lane = thread % 32, stride = tiles * THREADS / 32;
    const int length = min(counts[image] - start, tiles * THREADS), words = (length + 31) / 32;
    i64 total = totals[image];
    if (length <= 0 || total >= most) return;
    const i64 row = (i64)image * count + start;
    marks += (i64)image * tiles * THREADS * stride;
    for (int k = thread; k < words * 32; k += THREADS) {
        own_word[k] = k < length ? marks[k * stride + k / 32] : 0;
        const u32 bits = __ballot_sync(~0u, k >= length || removed[row + k]);
        if (lane == 0) dead[k / 32] = bits;
    }
    for (int word = 0; word < words && total < most; ++word) {
        const int top = thread / 32 * ROWS;
        u32 loaded[SPANS][ROWS];
#pragma unroll
        for (int k = 0; k < SPANS * ROWS; ++k) {
            const int later = word + 1 + k / ROWS * 32 + lane;  // If there is a later word, this one is full.
            loaded[k / ROWS][k % ROWS] = later < words ? marks[(word * 32 + top + k % ROWS) * stride + later] : 0;
        }
        __syncthreads();
        u32 alive = ~dead[word];
        const u32 own = own_word[word * 32 + lane];  // Few boxes suppress another of the same word.
        for (u32 left = __ballot_sync(~0u, own & alive) & alive; left; left &= left - 1 & alive) {
            alive &= ~own_word[word * 32 + __ffs(left) - 1];
        }
#pragma unroll
        for (int span = 0; span < SPANS; ++span) {
            u32 bits = 0;
#pragma unroll
            for (int k = 0; k < ROWS; ++k) bits |= alive >> (top + k) & 1 ? loaded[span][k] : 0;
            if (bits) atomicOr(dead + word + 1 + span * 32 + lane, bits);
        }
        if (thread < 32 && alive >> thread & 1) {
            const i64 at = total + __popc(alive & ((1u << thread) - 1));
            if (at < most) kept[image * most + at] = order[row + word * 32 + thread];
        }
        total += __popc(alive);
    }
    if (thread == 0) totals[image] = total < most ? total : most;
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
