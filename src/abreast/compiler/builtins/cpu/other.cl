// The error functions, the remainder, and the least and greatest of two.

#pragma for floats

// These are one instruction each, while fmin and fmax, which must pass over a NaN, are three.
T min(T x, T y) { return y < x ? y : x; }
T max(T x, T y) { return x < y ? y : x; }

#pragma for floats 1

static T erfc_of_magnitude(T x) {
    T a = min(fabs(x), 64), inverse = 1 / (a + 2), square = a * a;
    T factor = 2 * inverse * mad(a * inverse, erfc_tail(mad(a, inverse, -0.5f)), 1);
    return mad(factor, fma(-a, a, square), factor) * exp(-square);  // exp magnifies the square's rounding error
}

#pragma for floats lanewise

T erf(T x) {
    T near_zero = mad(x, erf_tail(x * x), x), far = 1 - erfc_of_magnitude(x);
    return copysign(fabs(x) < 1 ? near_zero : far, x);
}

T erfc(T x) {
    T tail = erfc_of_magnitude(x);
    return x < 0 ? 2 - tail : tail;
}

T fmod(T x, T y) {
    T quotient = trunc(fabs(x / y)), rest = fma(-quotient, fabs(y), fabs(x));
    T usual = copysign(rest < 0 ? rest + fabs(y) : rest, x);  // the division may have rounded up to a whole number
    return RARELY(!(quotient < (T)(1L << MANTISSA)) | isinf(y)) ? vendor_fmod(x, y) : usual;
}
