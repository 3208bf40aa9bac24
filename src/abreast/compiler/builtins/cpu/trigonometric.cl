// Trigonometric functions and their inverses.

#pragma for floats 1

// Past this, three parts of pi are not enough, and libm takes over.
static int is_huge(T x) { return fabs(x) > (T)(1L << (MANTISSA - 3)); }

// The sine of |x| - n pi / 2, and its cosine. The low bits of *quadrant are those of n.
static T reduced_sine(T x, T *cosine, U *quadrant) {
    T rounder = 3L << (MANTISSA - 1), shifted = mad(fabs(x), 2 / PI, rounder), n = shifted - rounder;
    T r = fma(n, -lowest_part(T, HALF_PI), fma(n, -low_part(T, HALF_PI), fma(n, -HALF_PI, fabs(x)))), square = r * r;
    *quadrant = as(U, shifted);
    *cosine = mad(cos_tail(square), square, 1);
    return mad(r * square, sin_tail(square), r);
}

// x, negated if the top bit of `sign` is set.
static T flip(T x, U sign) { return as(T, as(U, x) ^ (sign & as(U, (T)-0.0))); }

static T moderate_sin(T x) {
    U quadrant;
    T cosine, sine = reduced_sine(x, &cosine, &quadrant);
    return flip(quadrant & 1 ? cosine : sine, quadrant << (BITS - 2) ^ as(U, x));
}

static T moderate_cos(T x) {
    U quadrant;
    T cosine, sine = reduced_sine(x, &cosine, &quadrant);
    return flip(quadrant & 1 ? sine : cosine, (quadrant + 1) << (BITS - 2));
}

static T moderate_tan(T x) {
    U quadrant;
    T cosine, sine = reduced_sine(x, &cosine, &quadrant);
    return flip((quadrant & 1 ? cosine : sine) / (quadrant & 1 ? sine : cosine), quadrant << (BITS - 1) ^ as(U, x));
}

// asin(|x|) up to 1/2, and acos(|x|) / 2 beyond.
static T reduced_asin(T x) {
    T a = fabs(x), square = a > 0.5f ? mad(a, -0.5f, 0.5f) : a * a, root = sqrt(square), r = a > 0.5f ? root : a;
    return mad(r * square, asin_tail(square), r);
}

// The angle of a point in the first quadrant, given the lesser of its coordinates over the greater.
static T first_quadrant(T ratio, int steep) {
    T angle = mad(ratio * ratio * ratio, atan_tail(ratio * ratio), ratio);
    return steep ? (T)HALF_PI - (angle - low_part(T, HALF_PI)) : angle;
}

#pragma for floats lanewise

T sin(T x) {
    T usual = moderate_sin(x);
    return RARELY(is_huge(x)) ? vendor_sin(x) : usual;
}

T cos(T x) {
    T usual = moderate_cos(x);
    return RARELY(is_huge(x)) ? vendor_cos(x) : usual;
}

T tan(T x) {
    T usual = moderate_tan(x);
    return RARELY(is_huge(x)) ? vendor_tan(x) : usual;
}

T asin(T x) {
    T r = reduced_asin(x);
    return copysign(fabs(x) > 0.5f ? (T)HALF_PI - mad(2, r, -low_part(T, HALF_PI)) : r, x);
}

T acos(T x) {
    T r = reduced_asin(x), steep = x < 0 ? (T)PI - 2 * (r - low_part(T, HALF_PI)) : 2 * r;
    return fabs(x) > 0.5f ? steep : (T)HALF_PI - (copysign(r, x) - low_part(T, HALF_PI));
}

T atan(T x) {
    T a = fabs(x), inverse = 1 / a;
    return copysign(first_quadrant(min(a, inverse), a > 1), x);
}

T atan2(T y, T x) {
    int steep = fabs(y) > fabs(x);
    T ratio = fabs(steep ? x : y) / fabs(steep ? y : x);
    ratio = fabs(x) == fabs(y) ? (x == 0 ? 0 : 1) : ratio;  // 0 / 0, and infinity / infinity
    T angle = first_quadrant(ratio, steep);
    return copysign(signbit(x) ? (T)PI - (angle - 2 * low_part(T, HALF_PI)) : angle, y);
}
