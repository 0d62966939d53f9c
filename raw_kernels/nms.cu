// Greedy NMS for a batch, with no wait for the host: pick the candidates, rank them, and then for each chunk of the
// ranking mark which pairs overlap and scan the marks. Only one chunk's marks are held, however many boxes come.
// Every array has a row for each image. `counts` holds the numbers of candidates, and `totals` of kept boxes.
#include "overlap.cuh"

DEVICE Real sort_key(Real score) { return score == score ? score : (Real)__int_as_float(0x7f800000); }

KERNEL nms_pick(const Real* scores, int images, int count, Real threshold, int filters, int* picked, int* counts,
                i64 most, i64* kept, i64* totals) {
    FOR_EACH(at, (i64)images * count) {
        const i64 image = at / count;
        const int index = (int)(at - image * count);
        if (!filters) picked[at] = index;
        if (filters && __ldg(scores + at) > threshold) picked[image * count + atomicAdd(counts + image, 1)] = index;
    }
    FOR_EACH(at, images * most) kept[at] = -1;
    FOR_EACH(image, images) {
        totals[image] = 0;
        if (!filters) counts[image] = count;
    }
}

// A candidate's rank is the number that come before it, so ties go to the lower index.
KERNEL nms_rank(const Real* scores, const int* picked, const int* counts, int count, int tiles, int* order, u8* removed) {
    __shared__ Real keys[THREADS];
    __shared__ int indices[THREADS];
    const i64 row = (i64)(blockIdx.x / tiles) * count;
    const int candidates = counts[blockIdx.x / tiles], first = blockIdx.x % tiles * THREADS, own = first + threadIdx.x;
    if (first >= candidates) return;
    const int index = picked[row + min(own, candidates - 1)];
    const Real key = sort_key(__ldg(scores + row + index));
    int rank = 0;
    for (int start = 0; start < candidates; start += THREADS) {
        const int length = min(candidates - start, THREADS);
        if ((int)threadIdx.x < length) {
            indices[threadIdx.x] = picked[row + start + threadIdx.x];
            keys[threadIdx.x] = sort_key(__ldg(scores + row + indices[threadIdx.x]));
        }
        __syncthreads();
        for (int k = 0; k < length; ++k) rank += keys[k] > key || (keys[k] == key && indices[k] < index);
        __syncthreads();
    }
    if (own < candidates) order[row + rank] = index, removed[row + rank] = 0;
}

// A block compares a tile of the chunk with a later tile of it, or with a share of the boxes that earlier chunks kept.
KERNEL nms_mark(const Real* boxes, int columns, const i64* labels, int has_labels, Real threshold, const int* order,
                const int* counts, int count, int start, int tiles, int parts, i64 most, const i64* kept,
                const i64* totals, u32* marks, u8* removed) {
    __shared__ Box others[THREADS];
    __shared__ i64 their_labels[THREADS];
    const int part = blockIdx.x % parts, tile = blockIdx.x / parts % tiles, image = blockIdx.x / parts / tiles;
    const int length = min(counts[image] - start, tiles * THREADS), own = tile * THREADS + threadIdx.x;
    if (tile * THREADS >= length || part < tile || totals[image] >= most) return;
    const i64 row = (i64)image * count, index = row + order[row + start + min(own, length - 1)];
    const Box box = box_at(boxes, index, columns);
    const i64 label = has_labels ? __ldg(labels + index) : 0;
    const bool is_earlier = part >= tiles;
    const int end = is_earlier ? (int)totals[image] : min(length, (part + 1) * THREADS);

    for (i64 first = part % tiles * THREADS; first < end; first += tiles * THREADS) {
        const int loaded = min((int)(end - first), THREADS);
        if ((int)threadIdx.x < loaded) {
            const i64 at = first + threadIdx.x, other = row + (is_earlier ? kept[image * most + at] : order[row + start + at]);
            others[threadIdx.x] = box_at(boxes, other, columns);
            their_labels[threadIdx.x] = has_labels ? __ldg(labels + other) : 0;
        }
        __syncthreads();
        for (int word = 0; word * 32 < loaded && own < length; ++word) {
            u32 bits = 0;
            for (int k = word * 32; k < min(word * 32 + 32, loaded); ++k) {
                if (their_labels[k] != label || !(is_earlier || first + k > own)) continue;
                const Real iou = columns == 4 ? upright_iou(box, others[k])
                                              : rotated_iou(is_earlier ? others[k] : box, is_earlier ? box : others[k]);
                bits |= (u32)(iou > threshold) << k % 32;
            }
            if (!is_earlier) marks[((i64)image * tiles * THREADS + own) * (tiles * THREADS / 32) + first / 32 + word] = bits;
            if (is_earlier && bits) removed[row + start + own] = 1;
        }
        __syncthreads();
    }
}

// A block for each image. Thread w holds the w-th word of the chunk's removed boxes.
KERNEL nms_scan(const u32* marks, const u8* removed, const int* order, const int* counts, int count, int start,
                int tiles, i64 most, i64* kept, i64* totals) {
    __shared__ u32 own_word[NMS_CHUNK], dead[NMS_CHUNK / 32];
    const int image = blockIdx.x, thread = threadIdx.x, stride = tiles * THREADS / 32;
    const int length = min(counts[image] - start, tiles * THREADS), words = (length + 31) / 32;
    i64 total = totals[image];
    if (length <= 0 || total >= most) return;
    const i64 row = (i64)image * count + start;
    marks += (i64)image * tiles * THREADS * stride;
    for (int k = thread; k < length; k += THREADS) own_word[k] = marks[k * stride + k / 32];
    if (thread < words) {
        u32 bits = 0;
#pragma unroll 8
        for (int k = 0; k < 32; ++k) bits |= (u32)(thread * 32 + k >= length || removed[row + thread * 32 + k]) << k;
        dead[thread] = bits;
    }
    for (int word = 0; word < words && total < most; ++word) {
        __syncthreads();
        u32 alive = ~dead[word];
#pragma unroll 8
        for (int k = 0; k < 32; ++k) {
            if (alive >> k & 1) alive &= ~own_word[word * 32 + k];
        }
        if (thread > word && thread < words) {
            u32 bits = 0;
#pragma unroll 8
            for (int k = 0; k < 32; ++k) bits |= alive >> k & 1 ? marks[(word * 32 + k) * stride + thread] : 0;
            dead[thread] |= bits;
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
