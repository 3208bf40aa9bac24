// Copies runs of WORDs along up to four axes. The first axis is the innermost; counts and strides are in words.
kernel void copy(global const WORD *source, global WORD *target, ulong width, int axes,
                 ulong4 counts, long4 source_strides, long4 target_strides)
{
    ulong rest = get_global_id(0) / width;
    long from = get_global_id(0) % width, to = from;
    for (int axis = 0; axis < axes; axis++) {
        ulong turn = rest % counts.x;
        rest /= counts.x;
        from += turn * source_strides.x;
        to += turn * target_strides.x;
        counts = counts.yzwx;
        source_strides = source_strides.yzwx;
        target_strides = target_strides.yzwx;
    }
    target[to] = source[from];
}
