// The IoU of every pair from two lists of rotated boxes.
#include "overlap.cuh"

KERNEL rotated_ious(const Real* first, const Real* second, i64 rows, i64 columns, Real* ious) {
    FOR_EACH(at, rows * columns) ious[at] = rotated_iou(box_at(first, at / columns, 5), box_at(second, at % columns, 5));
}
