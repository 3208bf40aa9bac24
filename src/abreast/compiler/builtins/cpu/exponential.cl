// Exponentials, logarithms and powers.
//
// Everything in this directory is straight-line code with selects, which the cpu back end widens across work-items.
// A call to libm would run lane by lane, and libm's vector versions give other bits than its scalar ones.

#pragma for floats 1

// Adding this rounds to a whole number n, and leaves n + 2 * BIAS in the low bits of the sum.
static T rounder() { return (T)(3L << (MANTISSA - 1)) + 2 * BIAS; }

// x * 2**n, given n + rounder(). Two factors reach the subnormals and infinity, and are zero at n = -2 * BIAS.
static T scale(T x, T shifted) {
    U half_of_it = as(U, shifted) >> 1;
    return x * as(T, half_of_it << MANTISSA) * as(T, (as(U, shifted) - half_of_it) << MANTISSA);
}

// Unlike clamp, this keeps a NaN.
static T limit(T x, T low, T high) { return min(max(x, low), high); }

// x - n log(2), with n + rounder() in *shifted.
static T reduce_exp(T x, T *shifted) {
    *shifted = mad(x, 1 / LN_2, rounder());
    T n = *shifted - rounder();
    return fma(n, -low_part(T, LN_2), fma(n, -LN_2, x));
}

static T exp_near_zero(T r) { return mad(mad(exp_tail(r), r, 1), r, 1); }

// exp(x) / 2, which is finite a little further than exp(x).
static T halved_exp(T magnitude) {
    T shifted, r = reduce_exp(min(magnitude, 2 * BIAS * LN_2), &shifted);
    return scale(exp_near_zero(r), shifted - 1);
}

#pragma for floats lanewise

T exp(T x) {
    T shifted, r = reduce_exp(limit(x, -2 * BIAS * LN_2, 2 * BIAS * LN_2), &shifted);
    return scale(exp_near_zero(r), shifted);
}

T exp2(T x) {
    x = limit(x, -2 * BIAS, 2 * BIAS);
    T shifted = x + rounder();
    return scale(exp_near_zero((x - (shifted - rounder())) * (T)LN_2), shifted);
}

T exp10(T x) {
    x = limit(x, -2 * BIAS * LOG10_2, 2 * BIAS * LOG10_2);
    T shifted = mad(x, 1 / LOG10_2, rounder()), n = shifted - rounder();
    return scale(exp_near_zero(fma(n, -low_part(T, LOG10_2), fma(n, -LOG10_2, x)) * (T)LN_10), shifted);
}

T expm1(T x) {
    T shifted, r = reduce_exp(limit(x, -64, (BIAS + 2) * LN_2), &shifted);
    T near_zero = mad(r * r, exp_tail(r), r);
    T quarter = as(T, (as(U, shifted) - BIAS - 2) << MANTISSA);  // of 2**n, which may itself overflow
    T far = 4 * fma(quarter, near_zero, quarter - 0.25f);
    return copysign(shifted == rounder() ? near_zero : far, x);
}

T cosh(T x) {
    T h = halved_exp(fabs(x));
    return h + 0.25f / h;
}

T sinh(T x) {
    T h = halved_exp(fabs(x)), far = h - 0.25f / h, near_zero = mad(x * x * x, sinh_tail(x * x), x);
    return copysign(fabs(x) < 1 ? near_zero : far, x);
}

T tanh(T x) {
    T t = expm1(min(2 * fabs(x), 40));
    return copysign(t / (t + 2), x);
}

#pragma for floats 1

// The m of x = m * 2**e, between the square roots of 1/2 and 2. For positive, finite x.
static T split(T x, T *e) {
    U least = as(U, (T)SQRT_HALF), bits = as(U, normalised(x)) + (as(U, (T)1) - least);
    T unit = 1L << MANTISSA;  // whole numbers can be put in its low bits, which is faster than converting a long
    *e = as(T, bits >> MANTISSA | as(U, unit)) - (x < TINY ? unit + (BIAS + 64) : unit + BIAS);
    return as(T, (bits & (((U)1 << MANTISSA) - 1)) + least);
}

// The logarithm of x, given what it is for positive, finite x.
static T log_or_edge(T x, T usual) {
    T edge = x == 0 ? -INFINITY : x < 0 ? NAN : x;
    return (x > 0) & (x < INFINITY) ? usual : edge;
}

// log(1 + f) times a constant, given in two parts.
static T log_times(T f, T high, T low) { return fma(f, high, mad(log_excess(f), high, f * low)); }

#pragma for float 1

// log(1 + f) - f
static T log_excess(T f) { return f * f * log_tail(f); }

#pragma for double 1

// log(1 + f) = 2 atanh(s), and 2 s = f - s f.
static T log_excess(T f) {
    T s = f / (2 + f);
    return s * mad(2 * s * s, atanh_tail(s * s), -f);
}

#pragma for floats lanewise

T log(T x) {
    T e, f = split(x, &e) - 1;
    return log_or_edge(x, fma(e, LN_2, f + mad(e, low_part(T, LN_2), log_excess(f))));
}

T log2(T x) {
    T e, f = split(x, &e) - 1;
    return log_or_edge(x, e + log_times(f, LOG2_E, low_part(T, LOG2_E)));
}

T log10(T x) {
    T e, f = split(x, &e) - 1;
    return log_or_edge(x, fma(e, LOG10_2, mad(e, low_part(T, LOG10_2), log_times(f, LOG10_E, low_part(T, LOG10_E)))));
}

T log1p(T x) {
    T sum = 1 + x, lost = (x - (sum - 1)) / sum;
    T e, f = split(sum, &e) - 1;
    return log_or_edge(sum, copysign(fma(e, LN_2, f + (mad(e, low_part(T, LN_2), log_excess(f)) + lost)), x));
}

// Past 2**60 these two are log(2 x), and the square might overflow.
T asinh(T x) {
    T a = fabs(x), usual = a + a * a / (1 + sqrt(mad(a, a, 1)));
    return copysign(log1p(a > 0x1p60f ? a : usual) + (a > 0x1p60f ? (T)LN_2 : 0), x);
}

T acosh(T x) {
    T t = x - 1, usual = t + sqrt(mad(t, t, 2 * t));
    T result = log1p(x > 0x1p60f ? x : usual) + (x > 0x1p60f ? (T)LN_2 : 0);
    return x < 1 ? NAN : result;
}

T atanh(T x) { return copysign(0.5f * log1p(2 * fabs(x) / (1 - fabs(x))), x); }

T cbrt(T x) {
    T e, m = split(fabs(x), &e);
    T shifted = mad(e, 1.0 / 3, rounder()), rest = mad(shifted - rounder(), -3, e);
    T cube = m * (rest < 0 ? 0.5f : rest > 0 ? 2 : 1);
    T root = rough_cbrt(m) * (rest < 0 ? (T)(1 / CBRT_2) : rest > 0 ? (T)CBRT_2 : 1), square = root * root;
    root -= mad(fma(root, root, -square), root, fma(square, root, -cube)) / (3 * square);
    return has_exponent(x) ? copysign(scale(root, shifted), x) : x;
}

T hypot(T x, T y) {
    T larger = max(fabs(x), fabs(y)), up = two_to(BIAS * 3 / 4), down = 1 / up;
    int huge = larger > two_to(BIAS / 3), tiny = larger < two_to(-BIAS / 3);
    T factor = huge ? down : tiny ? up : 1, a = x * factor, b = y * factor;
    T usual = sqrt(mad(a, a, b * b)) * (huge ? up : tiny ? down : 1);
    return isinf(x) | isinf(y) ? INFINITY : usual;
}

#pragma for float 1

// a**y for positive, finite a. The logarithm's error grows by up to 2**7, so it is taken in double.
static T usual_power(T a, double y) {
    T e;
    double m = split(a, &e), s = (m - 1) / (m + 1);
    double t = limit<double>(y * mad<double>(s, short_log2<double>(s * s), e), -256, 256);
    double shifted = t + rounder<double>(), r = t - (shifted - rounder<double>());
    double near_zero = mad<double>(short_exp2_tail<double>(r), r, 1);
    return near_zero * as(double, (as(ulong, shifted) - 1023) << 52);
}

#pragma for double 1

// The logarithm's error grows by up to 2**10, so it is carried as a sum of two doubles: `x` and `x_low`.
static T usual_power(T a, T y) {
    T e, f = split(a, &e) - 1;
    T divisor = 2 + f, inverse = 1 / divisor, s = f * inverse;
    T s_low = fma(-s, f - (divisor - 2), fma(-s, divisor, f)) * inverse;
    T square = s * s, cube = square * s, cube_low = mad(fma(s, s, -square), s, fma(square, s, -cube));
    T third = cube * (1.0 / 3), third_low = (fma(third, -3, cube) + cube_low) * (1.0 / 3);
    T sum = s + third;  // atanh(s), which is log(1 + f) / 2
    T sum_low = (s - sum + third) + mad(cube * square, long_atanh_tail(square), third_low + mad(s_low, square, s_low));
    T whole = e * LN_2, rough = whole + 2 * sum;
    T rough_low = (whole - rough + 2 * sum) + mad(2, sum_low, mad(e, low_part(T, LN_2), fma(e, LN_2, -whole)));
    T logarithm = rough + rough_low, logarithm_low = rough - logarithm + rough_low;

    T product = y * logarithm, t = limit(product, -2 * BIAS * LN_2, 2 * BIAS * LN_2);
    T t_low = t == product ? mad(y, logarithm_low, fma(y, logarithm, -product)) : 0;
    T shifted = mad(t, 1 / LN_2, rounder()), n = shifted - rounder();
    T r_high = fma(n, -LN_2, t), r_low = mad(n, -low_part(T, LN_2), t_low), r = r_high + r_low;
    T linear = 1 + r_high;
    return scale(linear + mad(r * r, exp_tail(r), (1 - linear + r_high) + r_low), shifted);
}

#pragma for floats 1

// a**y for any a that is not negative. `exact` is y, which a float may have rounded.
static T power(T a, T y, double exact) {
    T usual = usual_power(a, exact), edge = isunordered(a, y) ? a + y : (a == 0) == (y < 0) ? INFINITY : 0;
    return (a == 1) | (y == 0) ? 1 : has_exponent(a) ? usual : edge;
}

#pragma for floats lanewise

T pow(T x, T y) {
    T magnitude = power(fabs(x), y, y);
    T result = is_odd(y) ? copysign(magnitude, x) : magnitude;
    result = (x < 0) & (x > -INFINITY) & (y != trunc(y)) ? NAN : result;
    return y == 2 ? x * x : result;  // all the rest goes where y is this constant
}

static T any_whole_power(T x, int n) {
    T magnitude = power(fabs(x), n, n);
    return n & 1 ? copysign(magnitude, x) : magnitude;
}

#pragma for float lanewise

T native_powr(T x, T y) { return exp2(y * log2(x)); }
