// Makes a generated body a kernel that runs any box of the launch, logs its accesses and skips those out of bounds.
// A real work-item runs one grain of the launch in order, so that races within a work-group always end alike.
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
constant int TABLE[4] = {-1, 0, 3, 1};

typedef struct { long size[3], local_size[3], offset[3], grain[3], start[3], count[3], base[3], bytes[3], scalars[5], room; } Launch;
typedef struct { global const Launch *launch; global uchar *memory; global long *log; global uint *logged; long item; } Context;
enum { READ = 1, WRITE = 2, ATOMIC = 4 };

__attribute__((noinline)) global uchar *touch(Context *context, int line, int how, int parameter, long offset, int size) {
    uint entry = atomic_inc(context->logged);
    if (entry < context->launch->room) {
        global long *log = context->log + 6 * entry;
        log[0] = context->item, log[1] = line, log[2] = how, log[3] = parameter, log[4] = offset, log[5] = size;
    }
    bool inside = offset >= 0 && offset + size <= context->launch->bytes[parameter];
    return inside ? context->memory + context->launch->base[parameter] + offset : 0;
}

__attribute__((noinline)) uint move(global uchar *bytes, int how, int size, uint sum) {
    for (int i = 0; bytes && i < size; i++) {
        sum = sum * 31 + (how == READ ? bytes[i] : 7);
        if (how == WRITE) bytes[i] = sum >> 9;
    }
    return sum;
}

#define DATA(i) data[i]
#define FINISH return sum
#define MOVE(how, p, i, stride, skip, size) sum = move(touch(context, __LINE__, how, p, (long)(i) * stride + skip, size), how, size, sum)
#define LOAD_u8(p, i) MOVE(READ, p, i, 1, 0, 1)
#define LOAD_u16(p, i) MOVE(READ, p, i, 2, 0, 2)
#define LOAD_u32(p, i) MOVE(READ, p, i, 4, 0, 4)
#define LOAD_u64(p, i) MOVE(READ, p, i, 8, 0, 8)
#define LOAD_vec2(p, i) MOVE(READ, p, i, 8, 0, 8)
#define LOAD_vec3(p, i) MOVE(READ, p, i, 12, 0, 12)
#define LOAD_vec4(p, i) MOVE(READ, p, i, 16, 0, 16)
#define LOAD_record(p, i) MOVE(READ, p, i, 12, 0, 12)
#define LOAD_field(p, i) MOVE(READ, p, i, 12, 4, 4)
#define STORE_u8(p, i) MOVE(WRITE, p, i, 1, 0, 1)
#define STORE_u16(p, i) MOVE(WRITE, p, i, 2, 0, 2)
#define STORE_u32(p, i) MOVE(WRITE, p, i, 4, 0, 4)
#define STORE_u64(p, i) MOVE(WRITE, p, i, 8, 0, 8)
#define STORE_vec2(p, i) MOVE(WRITE, p, i, 8, 0, 8)
#define STORE_vec3(p, i) MOVE(WRITE, p, i, 12, 0, 12)
#define STORE_vec4(p, i) MOVE(WRITE, p, i, 16, 0, 16)
#define STORE_record(p, i) MOVE(WRITE, p, i, 12, 0, 12)
#define STORE_field(p, i) MOVE(WRITE, p, i, 12, 4, 4)
#define CALL(f, type, p, i, value) \
    ((at = touch(context, __LINE__, ATOMIC, p, (long)(i) * (int)sizeof(type), sizeof(type))) ? f((global type *)at, value) : 0)
#define ATOMIC_add(p, i) CALL(atomic_add, uint, p, i, sum)
#define ATOMIC_sub(p, i) CALL(atomic_sub, uint, p, i, sum)
#define ATOMIC_smin(p, i) CALL(atomic_min, int, p, i, (int)sum)
#define ATOMIC_umin(p, i) CALL(atomic_min, uint, p, i, sum)
#define ATOMIC_smax(p, i) CALL(atomic_max, int, p, i, (int)sum)
#define ATOMIC_umax(p, i) CALL(atomic_max, uint, p, i, sum)
#define ATOMIC_and(p, i) CALL(atomic_and, uint, p, i, sum)
#define ATOMIC_or(p, i) CALL(atomic_or, uint, p, i, sum)
#define ATOMIC_xor(p, i) CALL(atomic_xor, uint, p, i, sum)
#define ATOMIC_add64(p, i) CALL(atom_add, ulong, p, i, (ulong)sum << 8)

uint run_item(Context *context, long *id, global const int *data);

kernel void traced(global const Launch *launch, global uchar *memory, global const int *data, global uint *sums,
                   global long *log, global uint *logged) {
    Context context = {launch, memory, log, logged, 0};
    for (long inner = 0; inner < launch->grain[0] * launch->grain[1] * launch->grain[2]; inner++) {
        long id[3], outer = get_global_id(0), rest = inner;
        for (int d = 0; d < 3; d++) {
            id[d] = launch->start[d] + outer % launch->count[d] * launch->grain[d] + rest % launch->grain[d];
            outer /= launch->count[d], rest /= launch->grain[d];
        }
        context.item = (id[2] * launch->size[1] + id[1]) * launch->size[0] + id[0];
        sums[context.item] = run_item(&context, id, data);
    }
}

#define get_global_id(d) (size_t)(id[d] + launch->offset[d])
#define get_global_size(d) (size_t)launch->size[d]
#define get_global_offset(d) (size_t)launch->offset[d]
#define get_local_size(d) (size_t)launch->local_size[d]
#define get_local_id(d) (size_t)(id[d] % launch->local_size[d])
#define get_group_id(d) (size_t)(id[d] / launch->local_size[d])
#define get_num_groups(d) (size_t)(launch->size[d] / launch->local_size[d])

uint run_item(Context *context, long *id, global const int *data) {
    global const Launch *launch = context->launch;
    global uchar *at;
    const int a = 0, b = 1, c = 2;
    int w = launch->scalars[0], h = launch->scalars[1], n = launch->scalars[2], s = launch->scalars[3], t = launch->scalars[4];
    uint sum = context->item * 2654435761u;
#line 1
BODY
    return sum;
}
