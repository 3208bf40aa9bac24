// The common and geometric functions (OpenCL 1.2, sections 6.12.4 and 6.12.5).

#pragma for floats

T min(T x, T y) { return fmin(x, y); }
T max(T x, T y) { return fmax(x, y); }
T clamp(T x, T low, T high) { return fmin(fmax(x, low), high); }
T degrees(T x) { return x * (S)(180 / PI); }
T radians(T x) { return x * (S)(PI / 180); }
T mix(T x, T y, T share) { return mad(y - x, share, x); }
T step(T edge, T x) { return x < edge ? (T)0 : (T)1; }
T sign(T x) { return x != x ? (T)0 : x == 0 ? x : copysign(1, x); }

T smoothstep(T low, T high, T x) {
    T t = clamp((x - low) / (high - low), 0, 1);
    return t * t * mad(-2, t, 3);
}

#pragma for floats 1

S dot(T p, T q) { return p * q; }
S length|fast_length(T p) { return fabs(p); }

#pragma for floats 2

S dot(T p, T q) { return mad<S>(p.y, q.y, p.x * q.x); }

#pragma for floats 3

S dot(T p, T q) { return mad<S>(p.z, q.z, mad<S>(p.y, q.y, p.x * q.x)); }
T cross(T p, T q) { return p.yzx * q.zxy - p.zxy * q.yzx; }

#pragma for floats 4

S dot(T p, T q) { return mad<S>(p.w, q.w, mad<S>(p.z, q.z, mad<S>(p.y, q.y, p.x * q.x))); }
T cross(T p, T q) { return (T)(p.yzx * q.zxy - p.zxy * q.yzx, 0); }

#pragma for floats 1 2 3 4

// Whether a sum of squares has neither overflowed nor lost bits to underflow.
static int is_safe(S square) { return square >= TINY * 0x1p24f && square <= MAX; }

// A power of two that brings a vector with an unsafe sum of squares into range.
static S rescue(S square) { return ldexp<S>(1, square > 1 ? -BIAS * 3 / 4 : BIAS * 3 / 4); }

S length(T p) {
    S square = dot(p, p);
    if (RARELY(!is_safe(square))) {
        p *= rescue(square);
        return sqrt<S>(dot(p, p)) * rescue(square > 1 ? 0 : 2);
    }
    return sqrt<S>(square);
}

T normalize(T p) {
    S square = dot(p, p);
    if (RARELY(!is_safe(square))) {
        S scale = rescue(square);
        square = dot(p * scale, p * scale);
        if (square == 0) return p;
        if (square == INFINITY) {
            p = copysign(isinf(p) ? (T)1 : (T)0, p);
            return p * rsqrt<S>(dot(p, p));
        }
        // Up before dividing and down after it, or the small lanes would underflow.
        return p * max<S>(scale, 1) * rsqrt<S>(square) * min<S>(scale, 1);
    }
    return p * rsqrt<S>(square);
}

S distance(T p, T q) { return length(p - q); }

#pragma for float 1 2 3 4

S fast_length(T p) { return half_sqrt<S>(dot(p, p)); }
S fast_distance(T p, T q) { return fast_length(p - q); }

T fast_normalize(T p) {
    S square = dot(p, p);
    return square == 0 ? p : p * half_rsqrt<S>(square);
}
