"""Heat spreading through a plate. The plate stays on the devices, which exchange their edge rows unasked."""

import numpy as np

import abreast

SOURCE = """
kernel void diffuse(global const float *now, global float *next, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1), i = y * width + x;
    if (x > 0 && x < width - 1 && y > 0 && y < height - 1)
        next[i] = now[i] + 0.2f * (now[i - 1] + now[i + 1] + now[i - width] + now[i + width] - 4 * now[i]);
}
"""
program = abreast.Program(SOURCE)


def heat(pool, plate, steps):
    """The temperatures after so many steps. Those on the border stay as they are."""
    height, width = plate.shape
    now, following = pool.put(plate), pool.put(plate)
    for _ in range(steps):
        pool.submit(program.diffuse, now, following, width, height, global_size=(width, height))
        now, following = following, now
    return now.get()


if __name__ == "__main__":
    plate = np.zeros((1024, 1024), np.float32)
    plate[0] = 100
    with abreast.Pool() as pool:
        print("Ten rows from the hot edge:", heat(pool, plate, 1000)[10, 512])
