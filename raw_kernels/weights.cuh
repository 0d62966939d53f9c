// A row's resampling weights, worked out once by `weigh` for `resize_rgb`.
#include "table.cuh"

// One axis, for output indices in the order of the canvas: a line of first source indices, a line of tap counts, then
// a line for each tap.
template <typename Word>
struct Weights {
    Word* words;
    int length;

    DEVICE Word* firsts() const { return words; }
    DEVICE Word* counts() const { return words + length; }
    DEVICE Word* tap(int k) const { return words + (k + 2ll) * length; }
};

// The canvas position of the first output index in that order.
DEVICE int lowest_on_canvas(const Axis& axis) { return axis.step > 0 ? axis.origin : axis.origin - axis.length + 1; }
