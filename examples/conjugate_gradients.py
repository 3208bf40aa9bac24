"""Solves Ax = b for a sparse, symmetric, positive definite A. One number comes back in each iteration."""

import numpy as np
import scipy.sparse

import abreast

GROUP = 256
MOST_GROUPS = 1024  # enough to fill a GPU, and so few that every work-group can add up the sums of all
SOURCE = (
    f"#define GROUP {GROUP}"
    + """
// Each work-group has a stretch of the rows.
#define FOR_EACH_ROW(i) \\
    int stretch = ((n - 1) / (int)get_global_size(0) + 1) * GROUP, first = get_group_id(0) * stretch; \\
    for (int i = first + get_local_id(0); i < min(first + stretch, n); i += GROUP)

// Adds up one term from each work-item.
double group_sum(local double *terms, double term) {
    int lane = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    terms[lane] = term;
    for (int reach = GROUP / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach) terms[lane] += terms[lane + reach];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return terms[0];
}

// A dot product is kept as one sum for each work-group, so that the host need not finish it.
void store_dot(local double *terms, global double *sums, double term) {
    double sum = group_sum(terms, term);
    if (get_local_id(0) == 0) sums[get_group_id(0)] = sum;
}

double load_dot(local double *terms, global const double *sums) {
    double term = 0;
    for (int group = get_local_id(0); group < get_num_groups(0); group += GROUP) term += sums[group];
    return group_sum(terms, term);
}

// q = A p
kernel void multiply(int n, global const int *starts, global const int *columns, global const double *values,
                     global const double *p, global double *q, global double *pq) {
    local double terms[GROUP];
    double term = 0;
    FOR_EACH_ROW(i) {
        double row = 0;
        for (int k = starts[i]; k < starts[i + 1]; k++) row += values[k] * p[columns[k]];
        q[i] = row;
        term += p[i] * row;
    }
    store_dot(terms, pq, term);
}

// Steps along p.
kernel void advance(int n, global const double *rr, global const double *pq, global const double *p,
                    global const double *q, global double *x, global double *r, global double *next_rr) {
    local double terms[GROUP];
    double alpha = load_dot(terms, rr) / load_dot(terms, pq), term = 0;
    FOR_EACH_ROW(i) {
        x[i] += alpha * p[i];
        double rest = r[i] -= alpha * q[i];
        term += rest * rest;
    }
    store_dot(terms, next_rr, term);
}

// Finds the next p.
kernel void turn(int n, global const double *rr, global const double *next_rr, global const double *r,
                 global double *p, global double *residual) {
    local double terms[GROUP];
    double rest = load_dot(terms, next_rr), beta = rest / load_dot(terms, rr);
    FOR_EACH_ROW(i) p[i] = r[i] + beta * p[i];
    if (get_global_id(0) == 0) *residual = rest;
}
"""
)
program = abreast.Program(SOURCE)


def solve(pool, matrix, b, tolerance=1e-10, iterations=10_000, each_iteration=lambda number: None):
    n, groups, residual = b.size, min(-(-b.size // GROUP), MOST_GROUPS), np.array([b @ b])
    sizes, enough = {"global_size": groups * GROUP, "local_size": GROUP}, tolerance**2 * residual[0]
    a = [pool.put(part) for part in (matrix.indptr, matrix.indices, matrix.data)]
    x, r, p, q = pool.put(np.zeros(n)), pool.put(b), pool.put(b), pool.empty(n)
    rr, next_rr, pq = pool.put(np.pad(residual, (0, groups - 1))), pool.empty(groups), pool.empty(groups)
    pool.submit(program.multiply, n, *a, p, q, pq, **sizes)
    for number in range(iterations):
        if residual[0] <= enough:
            break
        pool.submit(program.advance, n, rr, pq, p, q, x, r, next_rr, **sizes)
        turned = pool.submit(program.turn, n, rr, next_rr, r, p, residual, **sizes)
        pool.submit(program.multiply, n, *a, p, q, pq, **sizes)  # The devices have work while the residual travels.
        turned.result()
        rr, next_rr = next_rr, rr
        each_iteration(number)
    return x.get()


def laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.csr_matrix(scipy.sparse.kronsum(line, line))


if __name__ == "__main__":
    matrix, b = laplacian(300), np.ones(300 * 300)
    with abreast.Pool() as pool:
        print("Residual:", np.linalg.norm(matrix @ solve(pool, matrix, b) - b))
