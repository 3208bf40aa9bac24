"""Bodies under gravity. Each device moves its own, and gets the others' positions for every step."""

import numpy as np

import abreast

SOFTENING = 0.01
program = abreast.Program(
    """
// A body is x, y, z and its mass.
kernel void step(int n, float dt, global const float4 *bodies, global float4 *moved, global float4 *velocities) {
    int i = get_global_id(0);
    float4 me = bodies[i];
    float3 pull = 0;
    for (int j = 0; j < n; j++) {
        float3 to = bodies[j].xyz - me.xyz;
        float inverse = rsqrt(dot(to, to) + SOFTENING);
        pull += bodies[j].w * inverse * inverse * inverse * to;
    }
    velocities[i] += (float4)(pull * dt, 0);
    moved[i] = me + velocities[i] * dt;
}""",
    f"-D SOFTENING={SOFTENING}f",
)


def simulate(pool, bodies, steps, dt):
    """Where bodies that start at rest are after so many steps."""
    now, following, velocities = pool.put(bodies), pool.empty(bodies.shape, np.float32), pool.put(np.zeros_like(bodies))
    for _ in range(steps):
        pool.submit(program.step, len(bodies), dt, now, following, velocities, global_size=len(bodies))
        now, following = following, now
    return now.get()


if __name__ == "__main__":
    bodies = np.random.default_rng(0).random((8192, 4), np.float32)
    bodies[:, 3] /= len(bodies)
    with abreast.Pool() as pool:
        print("Spread before and after:", bodies[:, :3].std(), simulate(pool, bodies, 50, 0.01)[:, :3].std())
