// The kernels of cpu_kernels.py, written as they would be for a GPU.

kernel void saxpy(float a, global const float *x, global const float *y, global float *z) {
    size_t i = get_global_id(0);
    z[i] = a * x[i] + y[i];
}

float normal_cdf(float d) {
    float k = 1 / (1 + 0.2316419f * fabs(d));
    float series = k * (0.31938153f + k * (-0.356563782f + k * (1.781477937f + k * (-1.821255978f + k * 1.330274429f))));
    float tail = 0.39894228f * exp(-0.5f * d * d) * series;
    return d > 0 ? 1 - tail : tail;
}

kernel void black_scholes(global const float *spot, global const float *strike, global const float *years,
                          global float *call, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    float rate = 0.02f, volatility = 0.3f, spread = volatility * sqrt(years[i]);
    float d = (log(spot[i] / strike[i]) + (rate + 0.5f * volatility * volatility) * years[i]) / spread;
    call[i] = spot[i] * normal_cdf(d) - strike[i] * exp(-rate * years[i]) * normal_cdf(d - spread);
}

kernel void hash_rounds(global const uint *seeds, global uint *hashes, int rounds) {
    uint h = seeds[get_global_id(0)];
    for (int round = 0; round < rounds; round++) {
        h = rotate(h ^ round, 13u) * 0x85ebca6bu;
        h ^= h >> 15;
    }
    hashes[get_global_id(0)] = h;
}

#define TILE 16
kernel void tiled_matmul(global const float *a, global const float *b, global float *c, int n) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

kernel void mandelbrot(global int *turns, int size, int most) {
    int column = get_global_id(0), row = get_global_id(1), turn = 0;
    float cx = 3.0f * column / size - 2, cy = 3.0f * row / size - 1.5f, x = 0, y = 0;
    for (; turn < most && x * x + y * y <= 4; turn++) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
    }
    turns[row * size + column] = turn;
}

kernel void blur(global const float *image, global float *blurred, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int dy = -2; dy <= 2; dy++)
        for (int dx = -2; dx <= 2; dx++)
            sum += image[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
    blurred[y * width + x] = sum / 25;
}

kernel void n_body(global const float4 *bodies, global float4 *pulls, int n) {
    float4 self = bodies[get_global_id(0)];
    float3 pull = 0;
    for (int j = 0; j < n; j++) {
        float3 apart = bodies[j].xyz - self.xyz;
        float closeness = rsqrt(dot(apart, apart) + 0.01f);
        pull += apart * (bodies[j].w * closeness * closeness * closeness);
    }
    pulls[get_global_id(0)] = (float4)(pull, 0);
}

kernel void reduction(global const float *x, global float *sums, local float *partial) {
    uint l = get_local_id(0);
    partial[l] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint reach = get_local_size(0) / 2; reach > 0; reach /= 2) {
        if (l < reach) partial[l] += partial[l + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (l == 0) sums[get_group_id(0)] = partial[0];
}

kernel void spmv(global const int *starts, global const int *columns, global const float *values,
                 global const float *x, global float *y) {
    int row = get_global_id(0);
    float sum = 0;
    for (int j = starts[row]; j < starts[row + 1]; j++) sum += values[j] * x[columns[j]];
    y[row] = sum;
}

kernel void transpose(global const float *source, global float *target, int n) {
    local float tile[TILE][TILE + 1];
    int x = get_local_id(0), y = get_local_id(1), left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
    tile[y][x] = source[(top + y) * n + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    target[(left + y) * n + top + x] = tile[x][y];
}

kernel void grey(global const uchar *rgb, global uchar *luma) {
    uint i = get_global_id(0);
    luma[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
}

kernel void histogram(global const uchar *data, global uint *counts, int each) {
    local uint bins[256];
    bins[get_local_id(0)] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int turn = 0; turn < each; turn++) atomic_inc(&bins[data[turn * get_global_size(0) + get_global_id(0)]]);
    barrier(CLK_LOCAL_MEM_FENCE);
    counts[get_global_id(0)] = bins[get_local_id(0)];
}

kernel void row_sums(global const float *matrix, global float *sums, int width) {
    int row = get_global_id(0);
    float sum = 0;
    for (int column = 0; column < width; column++) sum += matrix[row * width + column];
    sums[row] = sum;
}

kernel void fft_pass(global const float2 *x, global const float2 *twiddles, global float2 *y, int span) {
    int i = get_global_id(0), k = i & (span - 1);
    float2 a = x[i], b = x[i + get_global_size(0)], w = twiddles[k];
    b = (float2)(b.x * w.x - b.y * w.y, b.x * w.y + b.y * w.x);
    y[2 * i - k] = a + b;
    y[2 * i - k + span] = a - b;
}

kernel void string_match(global const uchar *text, constant uchar *word, global uchar *found, int length) {
    int i = get_global_id(0), matched = 0;
    while (matched < length && text[i + matched] == word[matched]) matched++;
    found[i] = matched == length;
}

kernel void look_up(global const int *keys, global const float *table, global float *values) {
    size_t i = get_global_id(0);
    values[i] = table[keys[i]];
}
