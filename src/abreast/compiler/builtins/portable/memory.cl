// Atomics, asynchronous copies, and rounding to half (OpenCL 1.2, sections 6.12.7, 6.12.10 and 6.12.11).

#pragma for int uint long ulong 1

// OpenCL 1.2's atomics order nothing but themselves.
T atomic_add|atom_add(SPACE T *p, T x) { return __atomic_fetch_add(p, x, __ATOMIC_RELAXED); }
T atomic_sub|atom_sub(SPACE T *p, T x) { return __atomic_fetch_sub(p, x, __ATOMIC_RELAXED); }
T atomic_inc|atom_inc(SPACE T *p) { return __atomic_fetch_add(p, 1, __ATOMIC_RELAXED); }
T atomic_dec|atom_dec(SPACE T *p) { return __atomic_fetch_sub(p, 1, __ATOMIC_RELAXED); }
T atomic_min|atom_min(SPACE T *p, T x) { return __atomic_fetch_min(p, x, __ATOMIC_RELAXED); }
T atomic_max|atom_max(SPACE T *p, T x) { return __atomic_fetch_max(p, x, __ATOMIC_RELAXED); }
T atomic_and|atom_and(SPACE T *p, T x) { return __atomic_fetch_and(p, x, __ATOMIC_RELAXED); }
T atomic_or|atom_or(SPACE T *p, T x) { return __atomic_fetch_or(p, x, __ATOMIC_RELAXED); }
T atomic_xor|atom_xor(SPACE T *p, T x) { return __atomic_fetch_xor(p, x, __ATOMIC_RELAXED); }

T atomic_cmpxchg|atom_cmpxchg(SPACE T *p, T expected, T x) {
    __atomic_compare_exchange_n(p, &expected, x, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

#pragma for int uint long ulong float 1

T atomic_xchg|atom_xchg(SPACE T *p, T x) {
    return as(T, __atomic_exchange_n((SPACE U *)p, as(U, x), __ATOMIC_RELAXED));
}

#pragma for integers floats

static size_t group_size() { return get_local_size(0) * get_local_size(1) * get_local_size(2); }

static size_t place_in_group() {
    return get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2));
}

// The group's items share a copy between them, and waiting for it is a barrier.
event_t async_work_group_strided_copy(local T *target, global T *source, size_t count, size_t stride, event_t event) {
    for (size_t i = place_in_group(); i < count; i += group_size()) target[i] = source[i * stride];
    return event;
}

event_t async_work_group_strided_copy(global T *target, local T *source, size_t count, size_t stride, event_t event) {
    for (size_t i = place_in_group(); i < count; i += group_size()) target[i * stride] = source[i];
    return event;
}

event_t async_work_group_copy(local T *target, global T *source, size_t count, event_t event) {
    for (size_t i = place_in_group(); i < count; i += group_size()) target[i] = source[i];
    return event;
}

event_t async_work_group_copy(global T *target, local T *source, size_t count, event_t event) {
    for (size_t i = place_in_group(); i < count; i += group_size()) target[i] = source[i];
    return event;
}

void prefetch(global T *p, size_t count) { /* A hint, which the caches of every target do without. */ }

#pragma for int 1

void wait_group_events(T count, event_t *events) { barrier(LOCAL_AND_GLOBAL_FENCE); }

#pragma for float 1

static T round_to_odd(T x) { return x; }

#pragma for double 1

// To a float that rounds to half, in any mode, as x itself would.
static float round_to_odd(T x) {
    float nearest = x;
    uint truncated = as(uint, nearest) - (fabs(nearest) > fabs(x));
    return as(float, truncated | (nearest != x));
}

#pragma for floats 1

static half half_rte(T x) { return round_to_odd(x); }
static half half_rtp(T x) { return half_directed(x, x > 0); }
static half half_rtn(T x) { return half_directed(x, x < 0); }
static half half_rtz(T x) { return half_directed(x, false); }

static half half_directed(T x, int away_from_zero) {
    half nearest = half_rte(x);
    T magnitude = fabs((float)nearest);
    return as(half, (ushort)(as(ushort, nearest) + (away_from_zero ? magnitude < fabs(x) : -(magnitude > fabs(x)))));
}
