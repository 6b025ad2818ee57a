"""The vectors of the kernel language in `code`, and their arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from math import log
from typing import TYPE_CHECKING, Any, Self

from llvmlite import ir

if TYPE_CHECKING:
    from darknet_py.engines.cpu.code import Code, Int

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()
_FUSABLE = ("contract",)
# Adding this rounds a float to a whole number, which then sits in the lowest bits.
_ROUNDER = 1.5 * 2**23
# 2 ** r for r from 0 to 1, highest power first; the relative error is under 1e-7.
_POWER_OF_TWO = (0.00187757606, 0.00898934267, 0.0558263147, 0.240153619, 0.693153073, 0.999999925)
_VPMADDWD = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


class Expression:
    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.value, self.builder = code, value, code.builder

    def _like(self, value: Any) -> Self:
        return type(self)(self.code, value)


class Vector(Expression):
    """Floats. Its methods are named as the functions of `ops.Math` are."""

    @classmethod
    def of_one(cls, code: Code, number: Any) -> Vector:
        empty = ir.Constant(ir.VectorType(_F32, 1), None)
        return cls(code, code.builder.insert_element(empty, number, ir.Constant(_I32, 0)))

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    def __add__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fadd(self.value, self._operand(other), flags=_FUSABLE))

    def __sub__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fsub(self.value, self._operand(other), flags=_FUSABLE))

    def __mul__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fmul(self.value, self._operand(other), flags=_FUSABLE))

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fdiv(self.value, self._operand(other)))

    add, sub, mul, div = __add__, __sub__, __mul__, __truediv__

    def __lt__(self, other: Vector | float) -> Mask:
        return Mask(self.code, self.builder.fcmp_ordered("<", self.value, self._operand(other)))

    def __gt__(self, other: Vector | float) -> Mask:
        return Mask(self.code, self.builder.fcmp_ordered(">", self.value, self._operand(other)))

    def add_products(self, a: Vector, b: Vector) -> Vector:
        return self + a * b

    def spread(self, lane: int = 0, lanes: int | None = None) -> Vector:
        """That lane in every lane."""
        return self.shuffle(self, [lane] * (lanes or self.lanes))

    def shuffle(self, other: Vector, lanes: Sequence[int]) -> Vector:
        """Those of `other` are numbered after its own."""
        indices = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
        return self._like(self.builder.shuffle_vector(self.value, other.value, indices))

    def as_int16(self) -> Any:
        integers = self.builder.bitcast((self + _ROUNDER).value, ir.VectorType(_I32, self.lanes))
        return self.builder.trunc(integers, ir.VectorType(_I16, self.lanes))

    def maximum(self, other: Vector | float) -> Vector:
        return (self < other).choose(other, self)  # In this form it is one instruction, and a NaN stays.

    def minimum(self, other: Vector | float) -> Vector:
        return (self > other).choose(other, self)

    def abs(self) -> Vector:
        return self._intrinsic("fabs")

    def floor(self) -> Vector:
        return self._intrinsic("floor")

    def sqrt(self) -> Vector:
        return self._intrinsic("sqrt")

    def step(self) -> Vector:
        return (self > 0).choose(1, self.code.vector(0))

    def exp(self, factor: float = 1) -> Vector:
        """Of `factor` times this, as a whole power of two times the rest."""
        exponent = self * (factor / log(2))
        if self.lanes == 16 and self.code.processor.has("avx512dq"):
            round_down = ir.Constant(_I32, 9)
            rest = exponent._avx512("reduce", round_down)
            return rest._polynomial(_POWER_OF_TWO)._avx512("scalef", exponent.value)
        exponent = exponent.maximum(-125).minimum(127)
        shifted = exponent - 0.5 + (_ROUNDER + 127)  # With the bias of a float's exponent.
        integers = ir.VectorType(_I32, self.lanes)
        bits = self.builder.shl(self.builder.bitcast(shifted.value, integers), ir.Constant(integers, [23] * self.lanes))
        rest = exponent - (shifted - (_ROUNDER + 127))
        return rest._polynomial(_POWER_OF_TWO) * self._like(self.builder.bitcast(bits, self.value.type))

    def sigmoid(self) -> Vector:
        return self.code.vector(1) / (self.exp(-1) + 1)

    def tanh(self) -> Vector:
        return (self * 2).sigmoid() * 2 - 1

    def _polynomial(self, coefficients: Sequence[float]) -> Vector:
        total = self.code.vector(coefficients[0])
        for coefficient in coefficients[1:]:
            total = total * self + coefficient
        return total

    def _avx512(self, name: str, operand: Any) -> Vector:
        unmasked = self.value, ir.Constant(_I16, -1), ir.Constant(_I32, 4)
        return self._like(
            self.code.intrinsic(f"llvm.x86.avx512.mask.{name}.ps.512", self.value.type, self.value, operand, *unmasked)
        )

    def _operand(self, other: Vector | float) -> Any:
        return (other if isinstance(other, Vector) else self.code.vector(other, self.lanes)).value

    def _intrinsic(self, name: str) -> Vector:
        return self._like(self.code.intrinsic(f"llvm.{name}.v{self.lanes}f32", self.value.type, self.value))


class Mask(Expression):
    """A truth for each lane."""

    @classmethod
    def first(cls, count: Int) -> Mask:
        code, builder = count.code, count.builder
        kind = ir.VectorType(_I32, code.lanes)
        zeros = ir.Constant(kind, None)
        one = builder.insert_element(zeros, builder.trunc(count.value, _I32), ir.Constant(_I32, 0))
        numbers = ir.Constant(kind, list(range(code.lanes)))
        return cls(code, builder.icmp_signed("<", numbers, builder.shuffle_vector(one, one, zeros)))

    def __or__(self, other: Mask) -> Mask:
        return self._like(self.builder.or_(self.value, other.value))

    def any(self) -> Any:
        bits = self.builder.bitcast(self.value, ir.IntType(self.value.type.count))
        return self.builder.icmp_unsigned("!=", bits, bits.type(0))

    def choose(self, if_true: Vector | float, if_false: Vector) -> Vector:
        return Vector(self.code, self.builder.select(self.value, if_false._operand(if_true), if_false.value))


class Integers(Expression):
    """32-bit sums, for a processor with an `int16_speed`."""

    @classmethod
    def zeros(cls, code: Code) -> Integers:
        return cls(code, ir.Constant(ir.VectorType(_I32, code.lanes), None))

    def add_products(self, a: Vector, b: Vector) -> Integers:
        """Each lane of `a` and `b` holds two int16. With VNNI, LLVM joins both instructions into `vpdpwssd`."""
        pairs = (self.builder.bitcast(x.value, ir.VectorType(_I16, 2 * x.lanes)) for x in (a, b))
        products = self.code.intrinsic(_VPMADDWD[a.lanes], self.value.type, *pairs)
        return self._like(self.builder.add(self.value, products))

    def as_floats(self) -> Vector:
        return Vector(self.code, self.builder.sitofp(self.value, ir.VectorType(_F32, self.code.lanes)))


def sums_of_lanes(vectors: Sequence[Vector]) -> Vector:
    """Lane `n` of the result is the sum of `vectors[n]`. Any further lanes repeat some of these."""
    lanes = vectors[0].lanes
    even, odd = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(b, even) + a.shuffle(b, odd) for a, b in pairs]
    return vectors[0]


def interleaved(vectors: Sequence[Vector]) -> Vector:
    """One long vector of up to four: their first lanes, then their second lanes, and so on."""
    a, b, c, d = (*vectors, *[vectors[0]] * (4 - len(vectors)))
    both, lanes = range(2 * a.lanes), a.lanes
    order = [index * lanes + lane for lane in range(lanes) for index in range(len(vectors))]
    return a.shuffle(b, both).shuffle(c.shuffle(d, both), order)
