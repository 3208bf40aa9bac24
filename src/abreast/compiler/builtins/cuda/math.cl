// What NVIDIA's hardware does in an instruction or two, and what libdevice does better in one call than in two.

#pragma for float lanewise

T native_sin(T x) { PURE T sin_approx(T) __asm("llvm.nvvm.sin.approx.f"); return sin_approx(x); }
T native_cos(T x) { PURE T cos_approx(T) __asm("llvm.nvvm.cos.approx.f"); return cos_approx(x); }
T native_tan(T x) { return native_divide(native_sin(x), native_cos(x)); }
T native_exp2|half_exp2(T x) { PURE T __nv_exp2f(T); return __nv_exp2f(x); }
T native_exp|half_exp(T x) { return native_exp2(x * (T)(1 / LN_2)); }
T native_exp10|half_exp10(T x) { return native_exp2(x * (T)(LN_10 / LN_2)); }
T native_log2(T x) { PURE T log2_approx(T) __asm("llvm.nvvm.lg2.approx.f"); return log2_approx(x); }
T native_log(T x) { return native_log2(x) * (T)LN_2; }
T native_log10(T x) { return native_log2(x) * (T)(LN_2 / LN_10); }
T native_powr(T x, T y) { return native_exp2(y * native_log2(x)); }
T native_sqrt|half_sqrt(T x) { PURE T sqrt_approx(T) __asm("llvm.nvvm.sqrt.approx.f"); return sqrt_approx(x); }
T native_recip(T x) { return native_divide(1, x); }
T native_divide(T x, T y) { PURE T __nv_fast_fdividef(T, T); return __nv_fast_fdividef(x, y); }

T sincos(T x, SPACE T *cosine) {
    void __nv_sincosf(T, T *, T *);
    T s, c;
    __nv_sincosf(x, &s, &c);
    *cosine = c;
    return s;
}

#pragma for double lanewise

T sincos(T x, SPACE T *cosine) {
    void __nv_sincos(T, T *, T *);
    T s, c;
    __nv_sincos(x, &s, &c);
    *cosine = c;
    return s;
}

#pragma for floats lanewise

T pow(T x, T y) { return y == 2 ? x * x : vendor_pow(x, y); }  // y is often this constant
