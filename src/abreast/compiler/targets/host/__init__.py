"""Compiles a lowered kernel for the processor that we are running on.

A *gang* is a run of neighbouring work-items, one in each *lane* of the vector registers. A *region* is the code
from one barrier to the next. `build` is the way in, and caches two stages:

    once for a kernel       item        LLVM optimises the code of one work-item
                            width       a count of its cycles says how many lanes suit it

    once for each `gang`    addresses   addresses become 32-bit offsets, and `private` gives each lane its arrays
    that launches need,     invariants  arithmetic that no item changes is set aside
    by `generate`           regions     the function is cut at its barriers, and some values are `kept` across them
                            widen       each region is rewritten for a whole gang: its flow here, its values in `lanes`,
                                        its instructions in `operations`, `memory` and `atomics`
                            scalar      or it stays as it is, for a gang of one
                            driver      loops run the regions for every gang of a range of groups
"""
