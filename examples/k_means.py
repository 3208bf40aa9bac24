"""Clusters colours. The pixels stay on the devices; each device's sums are merged on the host."""

import numpy as np

import abreast

program = abreast.Program("""
// Adds each pixel's red, green and blue, and a count of 1, to the totals of the nearest centre.
kernel void assign(int k, global const uchar *pixels, global const float *centres, global ulong *totals) {
    uchar3 pixel = vload3(get_global_id(0), pixels);
    int nearest = 0;
    float least = INFINITY;
    for (int c = 0; c < k; c++) {
        float3 to = vload3(c, centres) - convert_float3(pixel);
        if (dot(to, to) < least) least = dot(to, to), nearest = c;
    }
    atom_add(totals + 4 * nearest, pixel.x);
    atom_add(totals + 4 * nearest + 1, pixel.y);
    atom_add(totals + 4 * nearest + 2, pixel.z);
    atom_inc(totals + 4 * nearest + 3);
}""")


def k_means(pool, pixels, centres, iterations):
    """`pixels` is uint8 of shape (n, 3), and `centres` the first guess."""
    resident, centres = pool.put(pixels), centres.astype(np.float32)
    for _ in range(iterations):
        totals = np.zeros((len(centres), 4), np.uint64)
        pool.run(program.assign, len(centres), resident, centres, totals, global_size=len(pixels))
        used = totals[:, 3] > 0
        centres[used] = totals[used, :3] / totals[used, 3:]
    return centres


if __name__ == "__main__":
    pixels = np.random.default_rng(0).integers(0, 256, (1 << 20, 3), np.uint8)
    with abreast.Pool() as pool:
        print(k_means(pool, pixels, pixels[:8], 20).round())
