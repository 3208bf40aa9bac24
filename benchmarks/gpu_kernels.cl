float normal(float d)
{
    float k = 1.0f / (1.0f + 0.2316419f * fabs(d));
    float series = k * (0.31938153f + k * (-0.356563782f + k * (1.781477937f + k * (-1.821255978f + k * 1.330274429f))));
    float tail = 0.39894228f * exp(-0.5f * d * d) * series;
    return d > 0 ? 1.0f - tail : tail;
}

kernel void black_scholes(global const float *price, global const float *strike, global const float *years,
                          float rate, float volatility, global float *call)
{
    int i = get_global_id(0);
    float spread = volatility * sqrt(years[i]);
    float d = (log(price[i] / strike[i]) + (rate + 0.5f * volatility * volatility) * years[i]) / spread;
    call[i] = price[i] * normal(d) - strike[i] * exp(-rate * years[i]) * normal(d - spread);
}

kernel void blur(global const float *image, constant float *weights, int width, int height, global float *out)
{
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int dy = -2; dy <= 2; dy++)
        for (int dx = -2; dx <= 2; dx++)
            sum += weights[(dy + 2) * 5 + dx + 2]
                 * image[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
    out[y * width + x] = sum;
}

#define TILE 16

kernel void matmul(global const float *a, global const float *b, int n, global float *c)
{
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

kernel void histogram(global const uint *words, int count, global uint *bins)
{
    local uint own[256];
    own[get_local_id(0)] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < count; i += get_global_size(0))
        for (int shift = 0; shift < 32; shift += 8)
            atomic_inc(&own[words[i] >> shift & 255]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&bins[get_local_id(0)], own[get_local_id(0)]);
}

kernel void spmv(global const int *starts, global const int *columns, global const float *values,
                 global const float *x, global float *y)
{
    int row = get_global_id(0);
    float sum = 0;
    for (int j = starts[row]; j < starts[row + 1]; j++)
        sum += values[j] * x[columns[j]];
    y[row] = sum;
}
