// The kernels that every GPU textbook has, written as people write them.

kernel void saxpy(float a, global const float *x, global float *y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

kernel void grid_stride(global const float *x, global float *y, int n) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) y[i] = 2 * x[i];
}

kernel void heat(global const float *u, global float *next, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), i = y * w + x;
    if (x >= w || y >= h) return;
    if (x == 0 || y == 0 || x == w - 1 || y == h - 1) next[i] = u[i];
    else next[i] = 0.25f * (u[i - 1] + u[i + 1] + u[i - w] + u[i + w]);
}

kernel void blur(global const float *image, global float *out, int w, int h, int radius) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++)
            sum += image[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
    out[y * w + x] = sum;
}

kernel void life(global const uchar *cells, global uchar *next, int w, int h) {
    int i = get_global_id(0), x = i % w, y = i / w, around = -cells[i];
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) around += cells[(y + dy + h) % h * w + (x + dx + w) % w];
    next[i] = around == 3 || (around == 2 && cells[i]);
}

kernel void laplace3d(global const float *u, global float *out, int w, int h) {
    size_t i = (get_global_id(2) * h + get_global_id(1)) * w + get_global_id(0);
    out[i] = u[i - 1] + u[i + 1] + u[i - w] + u[i + w] + u[i - w * h] + u[i + w * h] - 6 * u[i];
}

kernel void red_black(global float *u, int w, int h, int colour) {
    int x = get_global_id(0), y = get_global_id(1), i = y * w + x;
    if (x > 0 && y > 0 && x < w - 1 && y < h - 1 && (x + y) % 2 == colour)
        u[i] = 0.25f * (u[i - 1] + u[i + 1] + u[i - w] + u[i + w]);
}

kernel void gemm(global const float *a, global const float *b, global float *c, int n, int depth) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < depth; k++) sum += a[row * depth + k] * b[k * n + column];
    c[row * n + column] = sum;
}

kernel void gemm_tiled(global const float *a, global const float *b, global float *c, int m, int n, int depth) {
    local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1), column = 16 * get_group_id(0) + x, row = 16 * get_group_id(1) + y;
    float sum = 0;
    for (int start = 0; start < depth; start += 16) {
        left[y][x] = row < m && start + x < depth ? a[row * depth + start + x] : 0;
        right[y][x] = column < n && start + y < depth ? b[(start + y) * n + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

kernel void eliminate(global float *a, int n, int pivot) {
    int column = get_global_id(0), row = get_global_id(1);
    if (row > pivot && column > pivot)
        a[row * n + column] -= a[row * n + pivot] * a[pivot * n + column] / a[pivot * n + pivot];
}

kernel void transpose(global const float *in, global float *out, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    out[x * h + y] = in[y * w + x];
}

kernel void transpose_tiled(global const float *in, global float *out, int w, int h) {
    local float tile[16][17];
    int x = get_local_id(0), y = get_local_id(1), left = 16 * get_group_id(0), top = 16 * get_group_id(1);
    if (left + x < w && top + y < h) tile[y][x] = in[(top + y) * w + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (top + x < h && left + y < w) out[(left + y) * h + top + x] = tile[x][y];
}

kernel void transpose_in_place(global float *a, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < y) {
        float kept = a[y * n + x];
        a[y * n + x] = a[x * n + y];
        a[x * n + y] = kept;
    }
}

kernel void spmv_csr(global const int *starts, global const int *columns, global const float *values,
                     global const float *x, global float *y) {
    int row = get_global_id(0);
    float sum = 0;
    for (int j = starts[row]; j < starts[row + 1]; j++) sum += values[j] * x[columns[j]];
    y[row] = sum;
}

kernel void spmv_ell(global const int *columns, global const float *values, global const float *x, global float *y,
                     int rows, int width) {
    int row = get_global_id(0);
    float sum = 0;
    for (int k = 0; k < width; k++) sum += values[k * rows + row] * x[columns[k * rows + row]];
    y[row] = sum;
}

kernel void nbody(global const float4 *bodies, global float4 *velocities, int n) {
    int i = get_global_id(0);
    float3 pull = 0;
    for (int j = 0; j < n; j++) {
        if (j == i) continue;
        float3 d = bodies[j].xyz - bodies[i].xyz;
        pull += d * bodies[j].w * rsqrt(dot(d, d) + 1);
    }
    velocities[i].xyz += pull;
}

kernel void kmeans_assign(global const int *points, global const int *centres, global int *labels, global int *changed,
                          int k, int features) {
    int i = get_global_id(0), best = 0, least = INT_MAX;
    for (int c = 0; c < k; c++) {
        int distance = 0;
        for (int f = 0; f < features; f++) distance += abs(points[i * features + f] - centres[c * features + f]);
        if (distance < least) least = distance, best = c;
    }
    if (labels[i] != best) *changed = 1;
    labels[i] = best;
}

kernel void kmeans_sums(global const int *points, global const int *labels, global int *sums, global int *counts,
                        int features) {
    int i = get_global_id(0);
    atomic_inc(&counts[labels[i]]);
    for (int f = 0; f < features; f++) atomic_add(&sums[labels[i] * features + f], points[i * features + f]);
}

kernel void bfs_expand(global const int *starts, global const int *edges, global uchar *frontier,
                       global const uchar *visited, global uchar *next) {
    int node = get_global_id(0);
    if (!frontier[node]) return;
    frontier[node] = 0;
    for (int e = starts[node]; e < starts[node + 1]; e++)
        if (!visited[edges[e]]) next[edges[e]] = 1;
}

kernel void bfs_levels(global const int *starts, global const int *edges, global int *levels, int level) {
    int node = get_global_id(0);
    if (levels[node] == level)
        for (int e = starts[node]; e < starts[node + 1]; e++)
            if (levels[edges[e]] < 0) levels[edges[e]] = level + 1;
}

kernel void reduce(global const int *x, global int *partial, local int *sums, uint n) {
    uint id = get_local_id(0), i = get_group_id(0) * get_local_size(0) * 2 + id;
    sums[id] = (i < n ? x[i] : 0) + (i + get_local_size(0) < n ? x[i + get_local_size(0)] : 0);
    for (uint stride = get_local_size(0) / 2; stride; stride >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < stride) sums[id] += sums[id + stride];
    }
    if (id == 0) partial[get_group_id(0)] = sums[0];
}

kernel void extremes(global const int *x, global int *least, global int *greatest) {
    atomic_min(least, x[get_global_id(0)]);
    atomic_max(greatest, x[get_global_id(0)]);
}

kernel void scan_blocks(global int *x, global int *totals) {
    int i = get_global_id(0), id = get_local_id(0);
    for (int stride = 1; stride < get_local_size(0); stride *= 2) {
        int earlier = id >= stride ? x[i - stride] : 0;
        barrier(CLK_GLOBAL_MEM_FENCE);
        x[i] += earlier;
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
    if (id == get_local_size(0) - 1) totals[get_group_id(0)] = x[i];
}

kernel void scan_finish(global int *x, global const int *totals) {
    if (get_group_id(0) > 0) x[get_global_id(0)] += totals[get_group_id(0) - 1];
}

kernel void compact(global const int *x, global int *kept, global int *count) {
    if (x[get_global_id(0)] > 0) kept[atomic_inc(count)] = 1;
}

kernel void histogram(global const uchar *pixels, global uint *bins, int n) {
    local uint counts[256];
    for (int bin = get_local_id(0); bin < 256; bin += get_local_size(0)) counts[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&counts[pixels[i]]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int bin = get_local_id(0); bin < 256; bin += get_local_size(0)) atomic_add(&bins[bin], counts[bin]);
}

float2 twiddled(float2 z, float angle) {
    float c, s = sincos(angle, &c);
    return (float2)(z.x * c - z.y * s, z.x * s + z.y * c);
}

kernel void fft_stockham(global const float2 *in, global float2 *out, int span) {
    int i = get_global_id(0), k = i & (span - 1), j = ((i - k) << 1) + k;
    float2 even = in[i], odd = twiddled(in[i + get_global_size(0)], -M_PI_F * k / span);
    out[j] = even + odd;
    out[j + span] = even - odd;
}

kernel void fft_in_place(global float2 *z, int span) {
    int i = get_global_id(0), k = i % span, j = i / span * 2 * span + k;
    float2 even = z[j], odd = twiddled(z[j + span], -M_PI_F * k / span);
    z[j] = even + odd;
    z[j + span] = even - odd;
}

kernel void bitonic(global int *x, uint distance, uint run) {
    uint i = get_global_id(0), other = i ^ distance;
    if (other > i && (x[i] > x[other]) == ((i & run) == 0)) {
        int kept = x[i];
        x[i] = x[other];
        x[other] = kept;
    }
}

kernel void odd_even(global int *x, int n, int phase) {
    int i = 2 * get_global_id(0) + phase;
    if (i + 1 < n) vstore2((int2)(min(x[i], x[i + 1]), max(x[i], x[i + 1])), 0, x + i);
}

kernel void permute(global const int *keys, global const int *ranks, global int *sorted) {
    sorted[ranks[get_global_id(0)]] = keys[get_global_id(0)];
}
