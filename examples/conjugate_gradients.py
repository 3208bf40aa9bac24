"""Solves Ax = b for a sparse, symmetric, positive definite A. Only partial sums come back in each iteration."""

import numpy as np
import scipy.sparse

import abreast

GROUP = 256
SOURCE = (
    f"#define GROUP {GROUP}"
    + """
// Adds up one term from each work-item, and leaves the work-group's total in `sums`.
#define SUM_INTO(sums, term)                                       \\
    local double terms[GROUP];                                     \\
    int lane = get_local_id(0);                                    \\
    terms[lane] = term;                                            \\
    for (int reach = GROUP / 2; reach > 0; reach /= 2) {           \\
        barrier(CLK_LOCAL_MEM_FENCE);                              \\
        if (lane < reach) terms[lane] += terms[lane + reach];      \\
    }                                                              \\
    if (lane == 0) sums[get_group_id(0)] = terms[0];

// q = A p, with the partial sums of p . q
kernel void multiply(int n, global const int *starts, global const int *columns, global const double *values,
                     global const double *p, global double *q, global double *sums) {
    int i = get_global_id(0);
    double row = 0;
    if (i < n) {
        for (int k = starts[i]; k < starts[i + 1]; k++) row += values[k] * p[columns[k]];
        q[i] = row;
    }
    SUM_INTO(sums, i < n ? p[i] * row : 0)
}

// Steps along p, with the partial sums of r . r
kernel void advance(int n, double alpha, global const double *p, global const double *q,
                    global double *x, global double *r, global double *sums) {
    int i = get_global_id(0);
    double residual = 0;
    if (i < n) {
        x[i] += alpha * p[i];
        r[i] = residual = r[i] - alpha * q[i];
    }
    SUM_INTO(sums, residual * residual)
}

kernel void turn(int n, double beta, global const double *r, global double *p) {
    int i = get_global_id(0);
    if (i < n) p[i] = r[i] + beta * p[i];
}
"""
)
program = abreast.Program(SOURCE)


def solve(pool, matrix, b, tolerance=1e-10, iterations=10_000, each_iteration=lambda number: None):
    n, groups = b.size, -(-b.size // GROUP)
    sizes = {"global_size": groups * GROUP, "local_size": GROUP}
    a = [pool.put(part) for part in (matrix.indptr, matrix.indices, matrix.data)]
    x, r, p, q, sums = pool.put(np.zeros(n)), pool.put(b), pool.put(b), pool.empty(n), np.empty(groups)
    residual = start = b @ b
    for number in range(iterations):
        if residual <= tolerance**2 * start:
            break
        pool.run(program.multiply, n, *a, p, q, sums, **sizes)
        pool.run(program.advance, n, residual / sums.sum(), p, q, x, r, sums, **sizes)
        residual, previous = sums.sum(), residual
        pool.submit(program.turn, n, residual / previous, r, p, **sizes)
        each_iteration(number)
    return x.get()


def laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.csr_matrix(scipy.sparse.kronsum(line, line))


if __name__ == "__main__":
    matrix, b = laplacian(300), np.ones(300 * 300)
    with abreast.Pool() as pool:
        print("Residual:", np.linalg.norm(matrix @ solve(pool, matrix, b) - b))
