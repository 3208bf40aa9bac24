"""Reads that are kept in bounds without a branch, for the second version of a loop. See `loops`."""

from abreast.compiler import ir
from abreast.compiler.lowering.bounds import Bounds, Check
from abreast.compiler.lowering.editing import Editor


class Clamp:
    """A read at `base + scale * index`. Making one emits what must come before the loop."""

    def __init__(
        self, editor: Editor, bounds: Bounds, check: Check, base: ir.Value, index: ir.Value, scale: int, signed: bool
    ) -> None:
        self.check, self.index = check, index
        self._editor, self._bounds, self._base, self._scale, self._signed = editor, bounds, base, scale, signed
        make, bits = editor.value, index.type.bits
        first, last = bounds.indices(check, base, scale, bits, signed)
        near = make(f"icmp ult {make(f'add {base}, {1 << 60}')}, {1 << 61}")  # so that nothing above has wrapped
        self.possible = make(f"and {near}, {make(f'icmp sle {first}, {last.text}').text}")
        # Counted from the first valid index, and unsigned, an index has only one bound to keep.
        self._start = bounds.offset([(base, 1), (first, scale)])
        ends = first, make(f"sub {last}, {first.text}")
        self._first, self._most = (each if bits == 64 else make(f"trunc {each} to {index.type}") for each in ends)
        self._farthest = make(f"alloca {index.type}")
        self.slot = editor.unmake()
        editor.do(f"store {index.type} 0, {self._farthest}")

    def apply(self, read: ir.Instruction, index: ir.Value) -> None:
        editor, make, type, site = self._editor, self._editor.value, index.type, self.check.site
        counted, earlier = make(f"sub {index}, {self._first.text}"), make(f"load {type}, {self._farthest}")
        editor.do(f"store {make(f'call {type} @llvm.umax.{type}({earlier}, {counted})')}, {self._farthest}")
        clamped = editor.widen(make(f"call {type} @llvm.umin.{type}({counted}, {self._most})"))
        start = make(f"getelementptr i8, {self.check.root}, {self._start}")
        read.operands[site.operand] = make(f"getelementptr [{self._scale} x i8], {start}, {clamped}")
        if site.offset is not None:
            read.operands[site.operand - 1] = ir.integer(site.offset.type, 0)

    def was_idle(self) -> ir.Value:
        """Whether every index so far was in bounds."""
        make = self._editor.value
        return make(f"icmp ule {make(f'load {self.index.type}, {self._farthest}')}, {self._most.text}")

    def report(self) -> None:
        make, bounds = self._editor.value, self._bounds
        farthest = make(f"load {self.index.type}, {self._farthest}")
        index = self._editor.widen(make(f"add {farthest}, {self._first.text}"), "sext" if self._signed else "zext")
        offset = bounds.offset([(self._base, 1), (index, self._scale)])
        bounds.require(self.was_idle(), bounds.code_of(self.check.site, self.check.extents[0]), offset)
