"""The kinds of instruction that several steps single out."""

BARRIER = "@abreast.barrier"
ATOMICS = frozenset({"atomicrmw", "cmpxchg"})
ACCESSES = ATOMICS | {"load", "store"}
# Cheap, and unable to trap, so these may be repeated or moved anywhere.
INTEGER_ARITHMETIC = frozenset(
    {"add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", "trunc", "zext", "sext", "icmp"}
)
LIMITS = ("@llvm.smin.", "@llvm.smax.", "@llvm.umin.", "@llvm.umax.", "@llvm.abs.")
