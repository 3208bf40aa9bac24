"""From a kernel to one function for one work-item: all of code generation that the targets share.

The function has its builtins inlined and its guards in place, and takes the fields of `compiler.frame`. It calls
LLVM's intrinsics, the target's math library, and these thin calls, which the target replaces (D is 0, 1 or 2):

    i64 abreast.position.D()     the item's place in the box; a target runs exactly the box's items
    i64 abreast.local_id.D()     with `group.D` (counted from the box's first) and `local_size.D`
    ptr abreast.local_memory()   the group's block of local memory
    void abreast.barrier(code)   `code` is the fault to report if some of the group's items never come
    void abreast.fault(code, detail)   ends the item; the first fault is kept, and code 0 says only that there was one
    i1 abreast.faulted()         whether any item has faulted
    i64 abreast.groups.D()       in exports only, which have no frame
"""

from abreast.compiler.lowering.item import ITEM, Lowered, Target, lower, lower_for_export

__all__ = ["ITEM", "Lowered", "Target", "lower", "lower_for_export"]
