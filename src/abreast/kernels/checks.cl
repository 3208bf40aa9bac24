// What a device must get right before its results count. `runtime/checks.py` works out the same on the host.

// Runs after every chunk. Both factors have 12 bits, so every device gets the same product.
kernel void answer(global ulong *exchange) {
    ulong question = exchange[0];
    float product = (float)(question & 0xfff) * (float)(question >> 52);
    exchange[1] = (question ^ question >> 29) * 0x9e3779b97f4a7c15UL + (uint)product;
}

// Integer and float arithmetic, local memory, a barrier, and local and global atomics.
kernel void exercise(global const uint *inputs, global uint *mixed, global float *products, global uint *total) {
    local uint neighbours[64];
    local uint group_total;
    size_t i = get_global_id(0), lane = get_local_id(0);
    uint x = inputs[i];
    neighbours[lane] = x;
    if (lane == 0) group_total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint y = neighbours[get_local_size(0) - 1 - lane];
    mixed[i] = (x * y ^ x >> 7) + x / (y >> 20 | 1);
    products[i] = (float)(x >> 21) * 0.25f * (float)(y >> 21) - (float)(x & 0xff);
    atomic_add(&group_total, x);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0) atomic_add(total, group_total);
}
