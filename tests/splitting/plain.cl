// Makes a generated body an ordinary kernel. Every value that is loaded reaches `sums`, so no load is dead.
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
typedef struct { uint p, q, r; } Record;
constant int TABLE[4] = {-1, 0, 3, 1};

#define AS(type, p) ((global type *)(p))
#define DATA(i) data[i]
#define FINISH goto finish
#define NEXT (sum = sum * 31 + 7)
#define LOAD_u8(p, i) sum = sum * 31 + AS(uchar, p)[i]
#define LOAD_u16(p, i) sum = sum * 31 + AS(ushort, p)[i]
#define LOAD_u32(p, i) sum = sum * 31 + p[i]
#define LOAD_u64(p, i) sum = sum * 31 + (uint)(AS(ulong, p)[i] % 1000003)
#define LOAD_vec2(p, i) { uint2 v = AS(uint2, p)[i]; sum = sum * 31 + v.x + v.y; }
#define LOAD_vec3(p, i) { uint3 v = vload3(i, p); sum = sum * 31 + v.x + v.y + v.z; }
#define LOAD_vec4(p, i) { uint4 v = vload4(i, p); sum = sum * 31 + v.x + v.y + v.z + v.w; }
#define LOAD_record(a, i) { Record v = AS(Record, a)[i]; sum = sum * 31 + v.p + v.q + v.r; }
#define LOAD_field(p, i) sum = sum * 31 + AS(Record, p)[i].q
#define STORE_u8(p, i) AS(uchar, p)[i] = NEXT
#define STORE_u16(p, i) AS(ushort, p)[i] = NEXT
#define STORE_u32(p, i) p[i] = NEXT
#define STORE_u64(p, i) AS(ulong, p)[i] = NEXT * 0x100000003
#define STORE_vec2(p, i) AS(uint2, p)[i] = (uint2)(NEXT)
#define STORE_vec3(p, i) vstore3((uint3)(NEXT), i, p)
#define STORE_vec4(p, i) vstore4((uint4)(NEXT), i, p)
#define STORE_record(p, i) { Record v = {NEXT, 1, 2}; AS(Record, p)[i] = v; }
#define STORE_field(p, i) AS(Record, p)[i].q = NEXT
#define ATOMIC_add(p, i) atomic_add(p + (i), sum)
#define ATOMIC_sub(p, i) atomic_sub(p + (i), sum)
#define ATOMIC_smin(p, i) atomic_min(AS(int, p) + (i), (int)sum)
#define ATOMIC_umin(p, i) atomic_min(p + (i), sum)
#define ATOMIC_smax(p, i) atomic_max(AS(int, p) + (i), (int)sum)
#define ATOMIC_umax(p, i) atomic_max(p + (i), sum)
#define ATOMIC_and(p, i) atomic_and(p + (i), sum)
#define ATOMIC_or(p, i) atomic_or(p + (i), sum)
#define ATOMIC_xor(p, i) atomic_xor(p + (i), sum)
#define ATOMIC_add64(p, i) atom_add(AS(ulong, p) + (i), (ulong)sum << 8)
#define ITEM(d) (get_global_id(d) - get_global_offset(d))

kernel void generated(global uint *a, global uint *b, global uint *c, global const int *data, global uint *sums,
                      int w, int h, int n, int s, int t) {
    size_t item = (ITEM(2) * get_global_size(1) + ITEM(1)) * get_global_size(0) + ITEM(0);
    uint sum = item * 2654435761u;
#line 1
BODY
finish:
    sums[item] = sum;
}
