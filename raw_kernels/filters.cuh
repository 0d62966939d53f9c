// Resampling weights, in double precision and in Pillow's order of operations, so that they round as Pillow's do.
#include "table.cuh"

constexpr int WEIGHT_BITS = 22;

// The source pixels that one output pixel blends.
struct Span {
    int first, count;
    double centre, total;
};

DEVICE double sinc(double x) { return x == 0.0 ? 1.0 : sinpi(x) / (x * 3.14159265358979323846); }

DEVICE double cubic(double x, double a) {
    if (x < 1.0) return ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0;
    return x < 2.0 ? (((x - 5.0) * x + 8.0) * x - 4.0) * a : 0.0;
}

struct Resampler {
    Filter filter;
    int size;
    double scale, support, shrink;

    DEVICE void set(Filter wanted, const Axis& axis) {
        filter = axis.size == axis.resized ? Filter::BOX : wanted;  // a box of width 1 copies
        size = axis.size;
        scale = (double)axis.size / axis.resized;
        const double width = filter >= Filter::TRIANGLE && scale > 1.0 ? scale : 1.0;
        const bool is_cubic = filter == Filter::CUBIC || filter == Filter::SHARP_CUBIC;
        support = (filter == Filter::BOX ? 0.5 : is_cubic ? 2.0 : filter == Filter::LANCZOS ? 3.0 : 1.0) * width;
        shrink = 1.0 / width;
    }

    DEVICE double unnormalized(int at, double centre) const {
        const double offset = (at - centre + 0.5) * shrink, x = fabs(offset);
        switch (filter) {
            case Filter::CUBIC: return cubic(x, -0.5);
            case Filter::BOX: return offset > -0.5 && offset <= 0.5 ? 1.0 : 0.0;
            case Filter::LANCZOS: return x < 3.0 ? sinc(x) * sinc(x / 3.0) : 0.0;
            case Filter::HAMMING: return x < 1.0 ? sinc(x) * (0.54 + 0.46 * cospi(x)) : 0.0;
            case Filter::SHARP_CUBIC: {
                // Taps beyond the image count towards its edge pixel.
                double weight = cubic(x, -0.75);
                if (at == 0) weight += cubic(fabs(offset - 1.0), -0.75) + cubic(fabs(offset - 2.0), -0.75);
                if (at == size - 1) weight += cubic(fabs(offset + 1.0), -0.75) + cubic(fabs(offset + 2.0), -0.75);
                return weight;
            }
            default: return x < 1.0 ? 1.0 - x : 0.0;
        }
    }

    DEVICE Span span(int resized_at) const {
        if (resized_at == OUTSIDE) return {0, 0, 0.0, 0.0};
        const double centre = (resized_at + 0.5) * scale;
        const int first = max((int)(centre - support + 0.5), 0), end = min((int)(centre + support + 0.5), size);
        double total = 0.0;
        for (int at = first; at < end; ++at) total += unnormalized(at, centre);
        return {first, end - first, centre, total};
    }

    // A weight's bits: fixed point for uint8 images, else a float.
    DEVICE int weight(const Span& span, int at, bool fixed_point) const {
        const double raw = unnormalized(at, span.centre), weight = span.total != 0.0 ? raw / span.total : raw;
        if (!fixed_point) return __float_as_int((float)weight);
        return (int)((weight < 0.0 ? -0.5 : 0.5) + weight * (1 << WEIGHT_BITS));
    }
};
