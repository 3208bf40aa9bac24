// Under -cl-unsafe-math-optimizations and -cl-fast-relaxed-math, which give up the limits on error.

#pragma for float lanewise

T sin(T x) { return native_sin(x); }
T cos(T x) { return native_cos(x); }
T tan(T x) { return native_tan(x); }
T exp(T x) { return native_exp(x); }
T exp10(T x) { return native_exp10(x); }
T log(T x) { return native_log(x); }
T log2(T x) { return native_log2(x); }
T log10(T x) { return native_log10(x); }
T powr(T x, T y) { return native_powr(x, y); }

T pow(T x, T y) {
    T magnitude = native_powr(fabs(x), y);
    return y == 2 ? x * x : y == 0 ? 1 : is_odd(y) ? copysign(magnitude, x) : magnitude;
}

T sincos(T x, SPACE T *cosine) {
    *cosine = native_cos(x);
    return native_sin(x);
}
