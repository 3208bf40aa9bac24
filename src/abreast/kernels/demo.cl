// The demo's kernels, written as they would be for one device.

// The normal distribution, to 7.5e-8 (Abramowitz and Stegun, 26.2.17).
static float normal_cdf(float x) {
    float t = 1.0f / (1.0f + 0.2316419f * fabs(x));
    float series = t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    float tail = 0.39894228f * exp(-0.5f * x * x) * series;
    return x > 0 ? 1.0f - tail : tail;
}

kernel void black_scholes(float rate, float volatility, global const float *spot, global const float *strike,
                          global const float *years, global float *call) {
    size_t i = get_global_id(0);
    float spread = volatility * sqrt(years[i]);
    float d = (log(spot[i] / strike[i]) + (rate + 0.5f * volatility * volatility) * years[i]) / spread;
    call[i] = spot[i] * normal_cdf(d) - strike[i] * exp(-rate * years[i]) * normal_cdf(d - spread);
}

constant int weights[5] = {1, 4, 6, 4, 1};

// A 5 x 5 Gaussian blur. The image has a border of two pixels, which the result lacks.
kernel void blur(int width, global const uchar *image, global uchar *result) {
    int x = get_global_id(0), y = get_global_id(1), sum = 128;
    for (int row = 0; row < 5; row++)
        for (int column = 0; column < 5; column++)
            sum += weights[row] * weights[column] * image[(y + row) * (width + 4) + x + column];
    result[y * width + x] = sum >> 8;
}
