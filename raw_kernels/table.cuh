// One row of the stage table, and the way from an output index back to a source index.
#include "basics.cuh"

// Output index i lies at origin + step * i on the canvas. The canvas has the coordinates of the resized image, of
// which [low, high) is content and the rest is border.
struct Axis {
    i64 source_stride, target_stride;  // bytes; a flip before the resize makes the first negative
    int size, resized;                 // the extent before and after resampling
    int low, high;
    int origin, step, length;
    int used_low, used_high;           // the content that reaches the output; only what it needs was decoded
};

// How an output is stored as tiles or patches. The row's target strides are then those within one piece.
// The pieces lie in reading order, group by group, and in reading order within each group.
struct Cut {
    i64 piece_stride, copy_stride;  // bytes
    int height, width;              // of a piece, in pixels
    int group_height, group_width;  // in pieces
    int across;                     // the pieces in one line of the image
    int copies;                     // of each pixel; 0 for an output that is not cut
};

struct Row {
    i64 source;  // where element (0, 0, 0) would be, which may be outside a decoded window
    i64 target;
    i64 source_channel_stride, target_channel_stride;
    Axis y, x;
    Cut cut;
    Filter filter;
    Border border;
    Element source_element, target_element;
    int source_channels, target_channels;
    int settings, program_start, program_end;  // words; the filter's settings come just before the program
    int frame;                                 // among the image's leading dimensions
};

// What `weigh` and `resize_rgb` need besides a row.
struct Resizing {
    i64 weights[2];    // where those of the x axis start, and those of the y axis
    int tile_lines;    // that one warp makes
    int is_tabulated;  // whether the program treats each value alone, so that a table can stand for it
};

ASSERT_TABLE_LAYOUT;

constexpr int OUTSIDE = -1;

// Any index, mirrored into [0, size) without repeating the edge.
DEVICE int reflect(int at, int size) {
    if (size == 1) return 0;
    while (at < 0 || at >= size) at = at < 0 ? -at : 2 * (size - 1) - at;
    return at;
}

// The resized coordinate that output index i shows, or OUTSIDE for constant padding and for i past the end.
DEVICE int content_at(const Axis& axis, Border border, int i) {
    if (i >= axis.length) return OUTSIDE;
    const int at = axis.origin + axis.step * i;
    if (at >= axis.low && at < axis.high) return at;
    if (border <= Border::CONSTANT) return OUTSIDE;
    const int extent = axis.high - axis.low;
    if (border == Border::EDGE || extent == 1) return at < axis.low ? axis.low : axis.high - 1;
    const int repeats_edge = border == Border::SYMMETRIC;
    const int period = 2 * (extent - 1 + repeats_edge);
    int phase = (at - axis.low) % period;
    if (phase < 0) phase += period;
    return axis.low + (phase < extent ? phase : period - repeats_edge - phase);
}

// The source index for a stage that does not blend pixels, or OUTSIDE.
DEVICE int source_at(const Row& row, const Axis& axis, int i) {
    const int at = content_at(axis, row.border, i);
    if (at == OUTSIDE || axis.size == axis.resized) return at;
    const float scale = (float)axis.size / (float)axis.resized;
    int picked;
    if (row.filter == Filter::NEAREST) {
        picked = (int)((float)at * scale);
    } else if (row.filter == Filter::NEAREST_CENTRE) {
        picked = (int)(((float)at + 0.5f) * scale);
    } else if (row.filter == Filter::NEAREST_SHIFTED) {
        picked = (int)(fmaf(scale, (float)at + 0.5f, -0.5f) + 0.5f);
    } else {
        const double step = (double)axis.size / axis.resized;
        double position = (at + 0.5) * step;
        if (row.filter == Filter::NEAREST_STEPPED) {
            position = 0.5 * step;
            for (int k = 0; k < at; ++k) position += step;  // the sum's rounding decides ties
        }
        picked = (int)position;
    }
    return min(picked, axis.size - 1);
}

// A launch gives each row the same number of blocks, which take that row's tiles in turn.
struct Share {
    int row, first_tile;
};

DEVICE Share share_of_block(int blocks_per_row) {
    return {(int)(blockIdx.x / blocks_per_row), (int)(blockIdx.x % blocks_per_row)};
}

// Out of global memory, the compiler would load every field up front and hold it in a register for the whole kernel.
DEVICE void copy_to_shared(Row& shared, const Row& row) {
    const unsigned word = threadIdx.x;
    if (word < sizeof(Row) / 4) reinterpret_cast<int*>(&shared)[word] = reinterpret_cast<const int*>(&row)[word];
}

DEVICE int ceil_div(int a, int b) { return (a + b - 1) / b; }
