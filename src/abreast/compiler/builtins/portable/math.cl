// The math functions (OpenCL 1.2, sections 6.12.2 and 7.5) that are exact, or follow from those of a vendor's library.

#pragma for floats

T ceil(T x) { return __builtin_elementwise_ceil(x); }
T floor(T x) { return __builtin_elementwise_floor(x); }
T trunc(T x) { return __builtin_elementwise_trunc(x); }
T rint(T x) { return __builtin_elementwise_roundeven(x); }
T fabs(T x) { return __builtin_elementwise_abs(x); }
T copysign(T x, T y) { return __builtin_elementwise_copysign(x, y); }
T fmin(T x, T y) { return __builtin_elementwise_minnum(x, y); }
T fmax(T x, T y) { return __builtin_elementwise_maxnum(x, y); }
T fma(T x, T y, T z) { return __builtin_elementwise_fma(x, y, z); }
T sqrt(T x) { return __builtin_elementwise_sqrt(x); }
T rsqrt(T x) { return 1 / sqrt(x); }
T fdim(T x, T y) { return x <= y ? (T)0 : x - y; }
T maxmag(T x, T y) { return fabs(x) > fabs(y) ? x : fabs(y) > fabs(x) ? y : fmax(x, y); }
T minmag(T x, T y) { return fabs(x) < fabs(y) ? x : fabs(y) < fabs(x) ? y : fmin(x, y); }
T nan(U code) { return as(T, code | as(U, (T)NAN)); }

T mad(T x, T y, T z) {
#pragma OPENCL FP_CONTRACT ON
    return x * y + z;
}

T round(T x) {
    T whole = trunc(x);
    return fabs(x - whole) >= 0.5f ? whole + copysign(1, x) : whole;
}

T modf(T x, SPACE T *whole) {
    *whole = trunc(x);
    return copysign(isinf(x) ? (T)0 : x - trunc(x), x);
}

T fract(T x, SPACE T *whole) {
    *whole = floor(x);
    T fraction = x - floor(x);
    return isinf(x) | (x == 0) ? copysign(0, x) : fraction == 1 ? as(T, as(I, (T)1) - 1) : fraction;
}

T nextafter(T x, T toward) {
    I step = (x < toward) == (x > 0) ? (I)1 : (I)-1;
    T next = x == 0 ? copysign(as(T, (I)1), toward) : as(T, as(U, x) + as(U, step));
    return isunordered(x, toward) ? x + toward : x == toward ? toward : next;
}

// For n within the range of normal exponents.
static T two_to(I n) { return as(T, (n + BIAS) << MANTISSA); }

static TRUTH has_exponent(T x) { return isfinite(x) & (x != 0); }
static TRUTH is_odd(T x) { return fabs(x - 2 * trunc(x * 0.5f)) == 1; }

// x is mantissa_of(x) * 2**exponent_of(x), with the first in [1, 2), if it has an exponent.
static T mantissa_of(T x) { return as(T, as(I, normalised(x)) & ~as(I, (T)INFINITY) | as(I, (T)1)); }
static I exponent_of(T x) { return (as(I, fabs(normalised(x))) >> MANTISSA) - BIAS - (fabs(x) < TINY ? (I)64 : (I)0); }
static T normalised(T x) { return x * (fabs(x) < TINY ? (T)0x1p64f : (T)1); }

T logb(T x) { return has_exponent(x) ? to(T, to(INT, exponent_of(x))) : x == 0 ? (T)-INFINITY : fabs(x); }
INT ilogb(T x) { return to(INT, has_exponent(x) ? exponent_of(x) : x == 0 ? (I)ILOGB_OF_ZERO : (I)ILOGB_OF_NAN); }

T frexp(T x, SPACE INT *exponent) {
    *exponent = to(INT, has_exponent(x) ? exponent_of(x) + 1 : (I)0);
    return has_exponent(x) ? mantissa_of(x) * 0.5f : x;
}

T acospi(T x) { return acos(x) * (S)(1 / PI); }
T asinpi(T x) { return asin(x) * (S)(1 / PI); }
T atanpi(T x) { return atan(x) * (S)(1 / PI); }
T atan2pi(T y, T x) { return atan2(y, x) * (S)(1 / PI); }

// Exactly, into [-1, 1].
static T modulo_two(T x) { return x - 2 * rint(x * 0.5f); }

T sinpi(T x) {
    T turn = modulo_two(x);
    T folded = fabs(turn) > 0.5f ? copysign(1, turn) - turn : turn;
    return folded == 0 ? copysign(0, x) : sin(folded * (S)PI);
}

T cospi(T x) { return sin((0.5f - fabs(modulo_two(x))) * (S)PI); }
T tanpi(T x) { return sinpi(x) / cospi(x); }

T sincos(T x, SPACE T *cosine) {
    *cosine = cos(x);
    return sin(x);
}

T powr(T x, T y) {
    TRUTH indeterminate = (y == 0) & !has_exponent(x) | (x == 1) & isinf(y);
    return (x < 0) | isunordered(x, y) | indeterminate ? (T)NAN : pow(fabs(x), y);
}

T lgamma_r(T x, SPACE INT *sign) {
    TRUTH pole = (x <= 0) & (x == floor(x));
    *sign = to(INT, pole | isnan(x) ? (I)0 : (x < 0) & is_odd(floor(x)) ? (I)-1 : (I)1);
    return lgamma(x);
}

#pragma for floats lanewise

T ldexp(T x, INT n) {
    if (!RARELY(abs<int>(n) >= BIAS)) return x * two_to(n);
    // The first product is exact, so that a subnormal result is rounded once.
    int exponent = exponent_of(x) + clamp<int>(n, -4 * BIAS, 4 * BIAS), first = clamp<int>(exponent, 1 - BIAS, BIAS);
    T scaled = mantissa_of(x) * two_to(first) * two_to(clamp<int>(exponent - first, 1 - BIAS, BIAS));
    return has_exponent(x) ? scaled : x;
}

T pown(T x, INT n) {
    if (n < 0 || n > 15) return any_whole_power(x, n);
    // This is off by less than n ulp.
    T square = x * x, fourth = square * square;
    return (n & 1 ? x : 1) * (n & 2 ? square : 1) * (n & 4 ? fourth : 1) * (n & 8 ? fourth * fourth : 1);
}

static T any_whole_power(T x, int n) {
    int rest = sizeof(T) == 4 && abs<int>(n) > 1 << 24 ? n % 256 : 0;  // what a float can't hold of n
    T magnitude = pow(fabs(x), n - rest);
    if (RARELY(rest)) magnitude *= pow(fabs(x), rest);
    return n & 1 ? copysign(magnitude, x) : magnitude;
}

T rootn(T x, INT n) {
    if (n == 0 || (x < 0 && !(n & 1))) return NAN;
    T inverse = (T)1 / n, root = pow(fabs(x), inverse);
    // The error of 1 / n grows by the factor log(x).
    if (has_exponent(root)) root = fma(root, fma(-inverse, n, 1) * inverse * log(fabs(x)), root);
    return n & 1 ? copysign(root, x) : root;
}

// The vendors' remquo gives three bits of the quotient, and OpenCL asks for seven.
T remquo(T x, T y, SPACE INT *quotient) {
    T dividend = fmod(fabs(x), fabs(y) * 128), rest = remainder(dividend, fabs(y));
    T scale = fabs(y) > 1 ? 0x1p-8f : 1;  // against overflow
    int bits = rest == rest ? (int)rint((dividend * scale - rest * scale) / (fabs(y) * scale)) & 127 : 0;
    *quotient = signbit(x) == signbit(y) ? bits : -bits;
    return signbit(x) ? -rest : rest;
}

#pragma for float

T native_cos|half_cos(T x) { return cos(x); }
T native_sin|half_sin(T x) { return sin(x); }
T native_tan|half_tan(T x) { return tan(x); }
T native_exp|half_exp(T x) { return exp(x); }
T native_exp2|half_exp2(T x) { return exp2(x); }
T native_exp10|half_exp10(T x) { return exp10(x); }
T native_log|half_log(T x) { return log(x); }
T native_log2|half_log2(T x) { return log2(x); }
T native_log10|half_log10(T x) { return log10(x); }
T native_powr|half_powr(T x, T y) { return powr(x, y); }
T native_sqrt|half_sqrt(T x) { return sqrt(x); }
T native_rsqrt|half_rsqrt(T x) { return rsqrt(x); }
T native_recip|half_recip(T x) { return 1 / x; }
T native_divide|half_divide(T x, T y) { return x / y; }
