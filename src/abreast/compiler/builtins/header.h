// What every function of the builtin library may assume.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
// The error bounds count every rounding, so nothing is fused unless it says fma.
#pragma OPENCL FP_CONTRACT OFF

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned long size_t;

#define INLINE __attribute__((always_inline))
#define PURE __attribute__((const))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

#define as(type, ...) __builtin_astype((__VA_ARGS__), type)
#define to_scalar(type, ...) ((type)(__VA_ARGS__))
#define to_vector(type, ...) __builtin_convertvector((__VA_ARGS__), type)

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define PI 3.14159265358979323846
#define LN_10 2.30258509299404568402
#define SQRT_HALF 0.707106781186547524401
#define CBRT_2 1.25992104989487316477

// Constants that are needed past a double's precision, as sums. `(T)c + low_part(T, c)` is about twice as precise as T.
#define low_part(T, c) ((T)(c - (T)c + c##_LOW))
#define lowest_part(T, c) ((T)(c - (T)c - (T)(c - (T)c + c##_LOW) + c##_LOW + c##_LOWEST))
#define HALF_PI 0x1.921fb54442d18p+0
#define HALF_PI_LOW 0x1.1a62633145c07p-54
#define HALF_PI_LOWEST -0x1.f1976b7ed8fbcp-110
#define LN_2 0x1.62e42fefa39efp-1
#define LN_2_LOW 0x1.abc9e3b39803fp-56
#define LOG2_E 0x1.71547652b82fep+0
#define LOG2_E_LOW 0x1.777d0ffda0d24p-56
#define LOG10_2 0x1.34413509f79ffp-2
#define LOG10_2_LOW -0x1.9dc1da994fd21p-59
#define LOG10_E 0x1.bcb7b1526e50ep-2
#define LOG10_E_LOW 0x1.95355baaafad3p-57

#define ILOGB_OF_ZERO (-2147483647 - 1)
#define ILOGB_OF_NAN 2147483647
#define LOCAL_AND_GLOBAL_FENCE 3

// The targets define these.
PURE __attribute__((overloadable)) size_t get_local_id(uint dimension);
PURE __attribute__((overloadable)) size_t get_local_size(uint dimension);
__attribute__((overloadable, convergent)) void barrier(uint flags);
