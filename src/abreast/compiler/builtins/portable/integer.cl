// The integer functions (OpenCL 1.2, section 6.12.3).

#pragma for unsigned

U abs(T x) { return x; }

#pragma for signed

U abs(T x) { return as(U, __builtin_elementwise_abs(x)); }

#pragma for integers

T min(T x, T y) { return __builtin_elementwise_min(x, y); }
T max(T x, T y) { return __builtin_elementwise_max(x, y); }
T clamp(T x, T low, T high) { return min(max(x, low), high); }
U abs_diff(T x, T y) { return as(U, max(x, y)) - as(U, min(x, y)); }
T add_sat(T x, T y) { return __builtin_elementwise_add_sat(x, y); }
T sub_sat(T x, T y) { return __builtin_elementwise_sub_sat(x, y); }
T hadd(T x, T y) { return (x & y) + ((x ^ y) >> 1); }
T rhadd(T x, T y) { return (x | y) - ((x ^ y) >> 1); }
T clz(T x) { return __builtin_elementwise_clzg(x, (T)BITS); }
T popcount(T x) { return __builtin_elementwise_popcount(x); }
T rotate(T x, T by) { return __builtin_elementwise_fshl(x, x, by); }
T mad_hi(T x, T y, T z) { return as(T, (U)(as(U, mul_hi(x, y)) + as(U, z))); }

#pragma for char uchar short ushort int uint

T mul_hi(T x, T y) { return to(T, to(WIDE, x) * to(WIDE, y) >> BITS); }
T mad_sat(T x, T y, T z) { return to(T, clamp<WIDE>(to(WIDE, x) * to(WIDE, y) + to(WIDE, z), MIN, MAX)); }
WIDE upsample(T high, U low) { return to(WIDE, high) << BITS | to(WIDE, low); }

#pragma for long lanewise

T mul_hi(T x, T y) { return (_BitInt(128))x * y >> 64; }

T mad_sat(T x, T y, T z) {
    _BitInt(128) exact = (_BitInt(128))x * y + z;
    return exact < MIN ? MIN : exact > MAX ? MAX : (T)exact;
}

#pragma for ulong lanewise

T mul_hi(T x, T y) { return (unsigned _BitInt(128))x * y >> 64; }
T mad_sat(T x, T y, T z) { return mul_hi(x, y) ? MAX : add_sat(x * y, z); }

#pragma for int uint

// Operands past 24 bits give what the implementation likes, and a full multiply is the fastest on current hardware.
T mul24(T x, T y) { return as(T, as(U, x) * as(U, y)); }
T mad24(T x, T y, T z) { return as(T, as(U, x) * as(U, y) + as(U, z)); }
