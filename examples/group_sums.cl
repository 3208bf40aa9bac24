typedef struct {
    char shift;
    float scale;
} Line;

// Sums line(x) over each work-group, whose size is a power of two.
kernel void group_sums(Line line, global const float *x, global float *sums, local float *partial) {
    size_t lane = get_local_id(0);
    partial[lane] = line.scale * x[get_global_id(0)] + line.shift;
    for (size_t width = get_local_size(0) / 2; width > 0; width /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < width) partial[lane] += partial[lane + width];
    }
    if (lane == 0) sums[get_group_id(0)] = partial[0];
}
