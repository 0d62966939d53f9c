// The IoU of two boxes. _backends/cpu_ops/_overlap.py explains the rotated one.
#include "tensors.cuh"

// Left, top, right and bottom; or the centre, the size and the angle in degrees.
struct Box {
    Real a, b, c, d, angle;
};

DEVICE Box box_at(const Real* boxes, i64 index, int columns) {
    const Real* at = boxes + index * columns;
    return {__ldg(at), __ldg(at + 1), __ldg(at + 2), __ldg(at + 3), columns == 5 ? __ldg(at + 4) : Real(0)};
}

DEVICE Real upright_iou(const Box& p, const Box& q) {
    const Real shared = larger(smaller(p.c, q.c) - larger(p.a, q.a), 0) * larger(smaller(p.d, q.d) - larger(p.b, q.b), 0);
    const Real both = (p.c - p.a) * (p.d - p.b) + (q.c - q.a) * (q.d - q.b) - shared;
    return shared == 0 && both > 0 ? 0 : shared / both;  // Most pairs need no division.
}

DEVICE Real under_edge(Real x0, Real y0, Real x1, Real y1, Real width, Real height) {
    const Real from = within(x0, -width, width), to = within(x1, -width, width);
    if (from == to) return 0;
    const Real first = y0 + (y1 - y0) * ((from - x0) / (x1 - x0)), last = y0 + (y1 - y0) * ((to - x0) / (x1 - x0));
    const Real low = smaller(first, last), high = larger(first, last);
    const Real bottom = within(low, -height, height), top = within(high, -height, height);
    const Real below = within(-height - low, 0, high - low), above = within(high - height, 0, high - low);
    const Real length = below + (top - bottom) + above;
    return (to - from) * (length > 0 ? ((top - bottom) * (top + bottom) / 2 + height * (above - below)) / length : top);
}

DEVICE Real rotated_iou(Box p, Box q) {
    if (q.c * q.d < p.c * p.d) {
        const Box small = q;
        q = p, p = small;
    }
    const Real dx = q.a - p.a, dy = q.b - p.b, area = p.c * p.d;
    const Real reach = (sqrt(p.c * p.c + p.d * p.d) + sqrt(q.c * q.c + q.d * q.d)) / 2;
    if (!(dx * dx + dy * dy < reach * reach && p.c > 0 && p.d > 0 && q.c > 0 && q.d > 0)) return 0;
    const Real own = p.angle / 180, turn = (q.angle - p.angle) / 180;
    if (!(turn - turn == 0 && reach - reach == 0)) return 0;
    const Real cosine = cospi(own), sine = sinpi(own), along = cospi(turn), across = sinpi(turn);
    const Real x = dx * cosine - dy * sine, y = dx * sine + dy * cosine;
    const Real ux = along * q.c / 2, uy = -across * q.c / 2, vx = across * q.d / 2, vy = along * q.d / 2;
    Real ex = -ux - vx, ey = -uy - vy, fx = ux - vx, fy = uy - vy, sum = 0;
#pragma unroll 1
    for (int edge = 0; edge < 4; ++edge) {
        sum += under_edge(x + ex, y + ey, x + fx, y + fy, p.c / 2, p.d / 2);
        const Real gx = -ex, gy = -ey;
        ex = fx, ey = fy, fx = gx, fy = gy;
    }
    const Real shared = smaller(fabs(sum), area);
    return shared > area * Real(sizeof(Real) == 4 ? 1e-6 : 1e-14) ? shared / (area + q.c * q.d - shared) : 0;
}
