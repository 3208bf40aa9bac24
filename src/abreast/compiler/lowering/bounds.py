"""Where an access is, and whether that lies within the memory that it belongs to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from abreast.compiler import ir
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.sites import Site
from abreast.compiler.unit import Fault

FAULT = "@abreast.fault"
ZERO = ir.integer(ir.I64, 0)

_REQUIRE = f"""
declare void {FAULT}(i32, i64) noreturn nounwind cold memory(inaccessiblemem: readwrite)
define internal void @abreast.require(i1 %holds, i32 %code, i64 %detail) alwaysinline {{
  br i1 %holds, label %passed, label %failed
passed:
  ret void
failed:
  call void {FAULT}(i32 %code, i64 %detail)
  unreachable
}}"""
_HUGE = 1 << 40  # no array has this many elements, and a product with an element's size can't wrap
_SHORT_DISPLACEMENT = 1 << 30  # with a longer one, all 2**32 values of an `int` might be valid indices


@dataclass(frozen=True)
class Extent:
    """Memory that an access may stay within: from `pointer + low` up to `pointer + high`."""

    pointer: ir.Value
    low: str
    high: str
    parameter: int = -1
    variable: str = ""


Term = tuple[ir.Value, int]  # a signed index, and the bytes that it counts in


@dataclass
class Check:
    """An access at `root` plus the sum of `terms`, which must lie within one of `extents`."""

    site: Site
    root: ir.Value
    terms: tuple[Term, ...]
    extents: tuple[Extent, ...]
    traced: bool = False  # whether `root` only stands for whichever private array the access is in

    @property
    def is_simple(self) -> bool:
        """Whether the access has a fixed size, and `terms` count from the start of its only extent."""
        return self.site.count is None and [extent.pointer for extent in self.extents] == [self.root]

    def substitute(self, new: Callable[[ir.Value], ir.Value]) -> None:
        """Follows an edit that renames values."""
        count, stride = self.site.count, self.site.stride
        self.site = replace(self.site, count=count and new(count), stride=stride and new(stride))
        self.root, self.terms = new(self.root), tuple((new(index), scale) for index, scale in self.terms)


def unwidened(index: ir.Value, definitions: Mapping[str, ir.Instruction]) -> tuple[ir.Value, bool]:
    """A term's index as the kernel computed it, and whether that is signed."""
    widening = definitions.get(index.text)
    if widening is None or widening.opcode not in ("sext", "zext"):
        return index, True
    return widening.operands[0], widening.opcode == "sext"


def displacement(terms: list[Term]) -> ir.Value | None:
    """Their sum, if they are constants and it is short."""
    if any(index.integer is None for index, _ in terms):
        return None
    total = sum((index.integer or 0) * scale for index, scale in terms)
    return ir.integer(ir.I64, total) if abs(total) < _SHORT_DISPLACEMENT else None


class Bounds:
    """Writes the code of checks."""

    def __init__(self, editor: Editor, number: Callable[[Fault], int], predicted: bool) -> None:
        """`number` gives a fault its code. `predicted` says whether the target predicts branches."""
        self.predicted = predicted
        self._editor = editor
        self._number = number

    @property
    def any_required(self) -> bool:
        return _REQUIRE in self._editor.support

    def require(self, holds: ir.Value, code: ir.Value, detail: ir.Value = ZERO) -> None:
        self._editor.need(_REQUIRE)
        self._editor.do(f"call void @abreast.require({holds}, {code}, {detail})")

    def code(self, fault: Fault) -> ir.Value:
        return ir.integer(ir.I32, self._number(fault))

    def code_of(self, site: Site, extent: Extent | None) -> ir.Value:
        parameter, variable = (extent.parameter, extent.variable) if extent else (-1, "")
        place = self._editor.module.place(site.instruction)
        return self.code(Fault("bounds", place, (0, 0, 0), parameter, 0, site.writing, variable))

    def offset(self, terms: tuple[Term, ...] | list[Term]) -> ir.Value:
        editor, total = self._editor, ZERO
        for index, scale in terms:
            product = editor.value(f"mul {editor.widen(index, 'sext')}, {scale}")
            total = editor.value(f"add {total}, {product.text}")
        return total

    def last(self, site: Site, extent: Extent) -> ir.Value:
        """The highest offset at which the access may start."""
        return self._editor.value(f"sub i64 {extent.high}, {self._size(site).text}")

    def inside(self, site: Site, extent: Extent, least: ir.Value, most: ir.Value) -> ir.Value:
        """Whether the access may start at every offset from `least` to `most`."""
        make = self._editor.value
        if self.predicted:
            ends = ir.Value(ir.I64, extent.low), self.last(site, extent)
            return make(f"and {self._between(least, *ends)}, {self._between(most, *ends).text}")
        above = make(f"icmp sge {least}, {extent.low}")
        return make(f"and {above}, {make(f'icmp sle {most}, {self.last(site, extent).text}').text}")

    def indices(self, check: Check, base: ir.Value, scale: int, bits: int, signed: bool) -> tuple[ir.Value, ir.Value]:
        """The first and the last index of so many bits for which `base + scale * index` passes a simple check."""
        make, extent = self._editor.value, check.extents[0]
        start = make(f"sub i64 {extent.low}, {base.text}")
        end = make(f"sub {self.last(check.site, extent)}, {base.text}")
        least, most = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
        first = self._floor_divide(make(f"add {start}, {scale - 1}"), scale)
        first = make(f"call i64 @llvm.smax.i64({first}, i64 {least})")
        return first, make(f"call i64 @llvm.smin.i64({self._floor_divide(end, scale)}, i64 {most})")

    def check(self, check: Check) -> None:
        make, site, start = self._editor.value, check.site, self.offset(check.terms)
        if self.predicted and check.is_simple and (short := self._index_inside(check)):
            self.require(short, self.code_of(site, check.extents[0]), start)
            return
        holds = ir.Value(ir.I1, "false") if site.count is None else make(f"icmp eq {site.count}, 0")
        blamed: tuple[ir.Value, ...] = ()
        for extent in check.extents:
            offset = start
            if check.root != extent.pointer:
                here, base = make(f"ptrtoint {check.root} to i64"), make(f"ptrtoint {extent.pointer} to i64")
                offset = make(f"add {make(f'sub {here}, {base.text}')}, {start.text}")
            holds = make(f"or {holds}, {self.inside(site, extent, offset, offset).text}")
            # Of several arrays that the pointer may come from, the nearest is the one that was meant.
            beyond = make(f"sub {offset}, {extent.high}")
            distance = make(f"call i64 @llvm.smax.i64({beyond}, {make(f'sub i64 {extent.low}, {offset.text}')})")
            suspect = (self.code_of(site, extent), offset, distance)
            if blamed:
                nearer = make(f"icmp slt {distance}, {blamed[2].text}")
                blamed = tuple(make(f"select {nearer}, {new}, {old}") for new, old in zip(suspect, blamed, strict=True))
            else:
                blamed = suspect
        self.require(holds, *(blamed[:2] or (self.code_of(site, None), start)))

    def _index_inside(self, check: Check) -> ir.Value | None:
        """Whether a simple check holds, told from its index alone. None unless it has one, of at most 32 bits."""
        base = displacement([term for term in check.terms if term[0].integer is not None])
        (index, scale), *others = [term for term in check.terms if term[0].integer is None] or [(ZERO, 0)]
        narrow, signed = unwidened(index, self._definitions)
        if others or not scale or narrow.type.bits > 32 or base is None:
            return None
        maker, source = self._definitions.get(index.text), self._definitions.get(narrow.text)
        bits = narrow.type.bits - (maker is not None and "nneg" in maker.flags)
        values = self._editor.widen(index, "sext"), *self.indices(check, base, scale, bits, signed)
        # A vector has twice the lanes in 32 bits, but those can't count all the values of a `uint`. And where
        # arithmetic overflows, LLVM may give the address another index in 64 bits than the check would see in 32.
        is_short = source is not None and source.opcode == "load" and (signed or bits < 32)
        return self._between(*values, ir.I32 if is_short else ir.I64)

    def _between(self, value: ir.Value, first: ir.Value, last: ir.Value, type: ir.Type = ir.I64) -> ir.Value:
        """One unsigned comparison. Of two, LLVM may make just one as if `value` could not have wrapped."""
        make = self._editor.value
        span = make(f"sub {last}, {first.text}")
        count = make(f"call i64 @llvm.smax.i64({make(f'add {span}, 1')}, i64 0)")
        if type != ir.I64:
            value, first, count = (make(f"trunc {each} to {type}") for each in (value, first, count))
        return make(f"icmp ult {make(f'sub {value}, {first.text}')}, {count.text}")

    @cached_property
    def _definitions(self) -> dict[str, ir.Instruction]:
        """As they are at the first check, by when loops have been copied."""
        return self._editor.function.definitions()

    def _floor_divide(self, number: ir.Value, divisor: int) -> ir.Value:
        make = self._editor.value
        if divisor.bit_count() == 1:
            return make(f"ashr {number}, {divisor.bit_length() - 1}")
        bias = make(f"and {make(f'ashr {number}, 63')}, {divisor - 1}")
        return make(f"sdiv {make(f'sub {number}, {bias.text}')}, {divisor}")

    def _size(self, site: Site) -> ir.Value:
        """The bytes from an access's first to its last."""
        editor, make = self._editor, self._editor.value
        if site.count is None:
            # Our `vloada_half3` and `vstorea_half3` leave alone the fourth lane, which an array need not have.
            lanes = 3 if site.padded and site.offset is not None else 4
            return ir.integer(ir.I64, (site.size or 1) * lanes // 4)

        def capped(number: ir.Value) -> ir.Value:
            return make(f"call i64 @llvm.umin.i64({editor.widen(number)}, i64 {_HUGE})")

        count = capped(site.count)
        if site.stride is not None and site.pointer.type.space != ir.LOCAL:
            steps = make(f"call i64 @llvm.umul.fix.sat.i64({make(f'sub {count}, 1')}, {site.stride}, i32 0)")
            count = make(f"add {capped(steps)}, 1")
        return make(f"mul {count}, {site.size}")
