"""Compiles a lowered kernel for the processor that we are running on.

A *gang* is a run of neighbouring work-items, one in each *lane* of the vector registers. A *region* is the code
from one barrier to the next. The steps, in order:

    item        LLVM optimises the code of one work-item
    addresses   addresses become 32-bit offsets, and `private` gives each lane its arrays
    regions     the function is cut at its barriers
    widen       each region is rewritten for a whole gang, with `operations`, `memory` and `lanes`
    driver      loops run the regions for every gang of a range of groups
    build       the steps above, and the cache
"""
