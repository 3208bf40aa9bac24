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
#define LN_2 0.693147180559945309417
#define LN_10 2.30258509299404568402

#define ILOGB_OF_ZERO (-2147483647 - 1)
#define ILOGB_OF_NAN 2147483647
#define LOCAL_AND_GLOBAL_FENCE 3

// The targets define these.
PURE __attribute__((overloadable)) size_t get_local_id(uint dimension);
PURE __attribute__((overloadable)) size_t get_local_size(uint dimension);
__attribute__((overloadable, convergent)) void barrier(uint flags);
