// The relational functions (OpenCL 1.2, section 6.12.6). Like the operators, they give 1 for scalars and -1 in lanes.

#pragma for floats

TRUTH isequal(T x, T y) { return x == y; }
TRUTH isnotequal(T x, T y) { return x != y; }
TRUTH isgreater(T x, T y) { return x > y; }
TRUTH isgreaterequal(T x, T y) { return x >= y; }
TRUTH isless(T x, T y) { return x < y; }
TRUTH islessequal(T x, T y) { return x <= y; }
TRUTH islessgreater(T x, T y) { return (x < y) | (x > y); }
TRUTH isordered(T x, T y) { return (x == x) & (y == y); }
TRUTH isunordered(T x, T y) { return (x != x) | (y != y); }
TRUTH isfinite(T x) { return fabs(x) < INFINITY; }
TRUTH isinf(T x) { return fabs(x) == INFINITY; }
TRUTH isnan(T x) { return x != x; }
TRUTH isnormal(T x) { return isfinite(x) & (fabs(x) >= TINY); }
TRUTH signbit(T x) { return as(I, x) < 0; }

#pragma for signed 1

int any|all(T x) { return x < 0; }

#pragma for signed

int any(T x) { return __builtin_reduce_or(x) < 0; }
int all(T x) { return __builtin_reduce_and(x) < 0; }

#pragma for integers floats

T bitselect(T x, T y, T mask) { return as(T, (U)(as(U, x) ^ ((as(U, x) ^ as(U, y)) & as(U, mask)))); }
T select(T x, T y, I choice) { return choice ? y : x; }
T select(T x, T y, U choice) { return as(I, choice) ? y : x; }
