"""A small language for kernels. Running Python code on these objects writes LLVM instructions.

A Python loop is unrolled, and a loop over `code.range` becomes a loop in the kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import log
from typing import Any, ClassVar, Generic, Self, TypeVar

from llvmlite import ir

from darknet_py.engines.cpu.processor import Processor

_I8, _I32, _I64, _F32, _POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.PointerType()
_FUSABLE = ("contract",)
_FLUSH_DENORMALS = 0x8040
# exp(r) on [-ln 2 / 2, ln 2 / 2], highest power first; the relative error is under 2e-7.
_EXP_POLYNOMIAL = (0.008297655, 0.041915381, 0.16667575, 0.49998894, 0.9999997, 1.0000001)


class Code:
    """The body of `void kernel(int64 *arguments, float *arena, float *scratch)`, with vectors of `lanes` floats."""

    def __init__(self, processor: Processor) -> None:
        self.processor, self.lanes = processor, processor.lanes
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [_POINTER] * 3), "kernel")
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = Words(self, function.args[0])
        self.arena, self.scratch = Floats(self, function.args[1]), Floats(self, function.args[2])

    def text(self) -> str:
        self.builder.ret_void()
        return str(self.module)

    def integer(self, value: Int | int) -> Int:
        return value if isinstance(value, Int) else Int(self, ir.Constant(_I64, value))

    def vector(self, value: float, lanes: int | None = None) -> Vector:
        lanes = lanes or self.lanes
        return Vector(self, ir.Constant(ir.VectorType(_F32, lanes), [float(value)] * lanes))

    def variable(self, initial: T) -> Variable[T]:
        return Variable(initial, self._reserve(initial.value.type))

    def stack(self, vectors: int) -> Floats:
        return Floats(self, self._reserve(ir.ArrayType(ir.VectorType(_F32, self.lanes), vectors)))

    def range(self, stop: Int | int, step: int = 1) -> Iterator[Int]:
        """Like `range(0, stop, step)`, but runs at least once."""
        counter = self.variable(self.integer(0))
        with self.repeat() as again:
            index = counter.get()
            yield index
            counter.set(index + step)
            again.append(index + step < stop)

    @contextmanager
    def repeat(self) -> Iterator[list[Any]]:
        """A do-while loop. The block appends the condition for going round again."""
        body, after, condition = self.builder.append_basic_block(), self.builder.append_basic_block(), list[Any]()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        yield condition
        self.builder.cbranch(condition[0], body, after)
        self.builder.position_at_end(after)

    def when(self, condition: Any) -> Any:
        return self.builder.if_then(condition)

    def call(self, address: Int, *pointers: Pointer) -> None:
        signature = ir.FunctionType(ir.VoidType(), [_POINTER] * len(pointers))
        self.builder.call(self.builder.inttoptr(address.value, signature.as_pointer()), [p.value for p in pointers])

    def intrinsic(self, name: str, result: Any, *operands: Any) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), operands)

    def relax(self) -> None:
        """Tell the processor that this is a waiting loop."""
        if self.processor.x86:
            self.intrinsic("llvm.x86.sse2.pause", ir.VoidType())

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Dead channels of trained models decay to numbers so small that x86 processors take a slow path."""
        if not self.processor.x86:
            yield
            return
        before, during = self._reserve(_I32), self._reserve(_I32)
        self.intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), before)
        flags = self.builder.or_(self.builder.load(before, typ=_I32), ir.Constant(_I32, _FLUSH_DENORMALS))
        self.builder.store(flags, during)
        self.intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), during)
        yield
        self.intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), before)

    def _reserve(self, kind: Any) -> Any:
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(kind)
        slot.type = _POINTER
        return slot


class Expression:
    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.value, self.builder = code, value, code.builder

    def _like(self, value: Any) -> Self:
        return type(self)(self.code, value)


T = TypeVar("T", bound=Expression)


class Variable(Generic[T]):
    """A value that changes from one round of a loop to the next. LLVM keeps it in a register."""

    def __init__(self, initial: T, slot: Any) -> None:
        self._initial, self._slot = initial, slot
        self.set(initial)

    def get(self) -> T:
        return self._initial._like(self._initial.builder.load(self._slot, typ=self._initial.value.type))

    def set(self, value: T) -> None:
        value.builder.store(value.value, self._slot)


class Int(Expression):
    def __add__(self, other: Int | int) -> Int:
        return self._like(self.builder.add(self.value, self.code.integer(other).value))

    def __sub__(self, other: Int | int) -> Int:
        return self._like(self.builder.sub(self.value, self.code.integer(other).value))

    def __mul__(self, other: Int | int) -> Int:
        return self._like(self.builder.mul(self.value, self.code.integer(other).value))

    def __floordiv__(self, other: Int | int) -> Int:
        return self._like(self.builder.udiv(self.value, self.code.integer(other).value))

    def __mod__(self, other: Int | int) -> Int:
        return self._like(self.builder.urem(self.value, self.code.integer(other).value))

    def __lt__(self, other: Int | int) -> Any:
        return self.builder.icmp_signed("<", self.value, self.code.integer(other).value)

    def __gt__(self, other: Int | int) -> Any:
        return self.code.integer(other) < self

    __radd__, __rmul__ = __add__, __mul__


class Vector(Expression):
    """Its methods are named as the functions of `ops.Math` are."""

    def __add__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fadd(self.value, self._operand(other), flags=_FUSABLE))

    def __sub__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fsub(self.value, self._operand(other), flags=_FUSABLE))

    def __mul__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fmul(self.value, self._operand(other), flags=_FUSABLE))

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._like(self.builder.fdiv(self.value, self._operand(other)))

    add, sub, mul, div = __add__, __sub__, __mul__, __truediv__

    def maximum(self, other: Vector | float) -> Vector:
        return self._replace_if(">", other)

    def minimum(self, other: Vector | float) -> Vector:
        return self._replace_if("<", other)

    def abs(self) -> Vector:
        return self._intrinsic("fabs")

    def floor(self) -> Vector:
        return self._intrinsic("floor")

    def sqrt(self) -> Vector:
        return self._intrinsic("sqrt")

    def step(self) -> Vector:
        return self._like(
            self.builder.uitofp(self.builder.fcmp_ordered(">", self.value, self._operand(0)), self.value.type)
        )

    def exp(self) -> Vector:
        x = self.maximum(-87).minimum(88)
        # Adding 1.5 * 2**23 rounds to a whole number, which then sits in the lowest bits, ready to be an exponent.
        rounder = 1.5 * 2**23 + 127
        shifted = x * (1 / log(2)) + rounder
        rest = x - (shifted - rounder) * log(2)
        power = self.code.vector(_EXP_POLYNOMIAL[0])
        for coefficient in _EXP_POLYNOMIAL[1:]:
            power = power * rest + coefficient
        integers = ir.VectorType(_I32, self.code.lanes)
        bits = self.builder.shl(
            self.builder.bitcast(shifted.value, integers), ir.Constant(integers, [23] * self.code.lanes)
        )
        return power * self._like(self.builder.bitcast(bits, self.value.type))

    def sigmoid(self) -> Vector:
        return self.code.vector(1) / ((self * -1).exp() + 1)

    def tanh(self) -> Vector:
        return (self * 2).sigmoid() * 2 - 1

    def _operand(self, other: Vector | float) -> Any:
        return (other if isinstance(other, Vector) else self.code.vector(other, self.value.type.count)).value

    def _replace_if(self, comparison: str, other: Vector | float) -> Vector:
        """In this form it is one instruction, and a NaN stays."""
        value = self._operand(other)
        return self._like(
            self.builder.select(self.builder.fcmp_ordered(comparison, value, self.value), value, self.value)
        )

    def _intrinsic(self, name: str) -> Vector:
        return self._like(self.code.intrinsic(f"llvm.{name}.v{self.code.lanes}f32", self.value.type, self.value))


class Pointer(Expression):
    element: ClassVar[Any]

    @classmethod
    def at(cls, address: Int) -> Self:
        return cls(address.code, address.builder.inttoptr(address.value, _POINTER))

    def __add__(self, elements: Int | int) -> Self:
        return self._like(self.builder.gep(self.value, [self.code.integer(elements).value], source_etype=self.element))

    def _load(self, index: Int | int, kind: Any = None) -> Any:
        return self.builder.load((self + index).value, typ=kind or self.element, align=1)


class Floats(Pointer):
    """Indexing reads or writes the vector that starts at a float."""

    element = _F32

    def __getitem__(self, index: Int | int) -> Vector:
        return Vector(self.code, self._load(index, ir.VectorType(_F32, self.code.lanes)))

    def __setitem__(self, index: Int | int, vector: Vector) -> None:
        self.builder.store(vector.value, (self + index).value, align=4)

    def broadcast(self, index: Int | int, lanes: int | None = None) -> Vector:
        """One float in every lane."""
        zeros = ir.Constant(ir.VectorType(_I32, lanes or self.code.lanes), None)
        empty = ir.Constant(ir.VectorType(_F32, 1), None)
        one = self.builder.insert_element(empty, self._load(index), ir.Constant(_I32, 0))
        return Vector(self.code, self.builder.shuffle_vector(one, empty, zeros))

    def prefetch(self) -> None:
        """Ask for this cache line in the second-level cache."""
        self.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), self.value, *(ir.Constant(_I32, n) for n in (0, 2, 1)))


class Offsets(Pointer):
    """32-bit whole numbers."""

    element = _I32

    def __getitem__(self, index: Int | int) -> Int:
        return Int(self.code, self.builder.sext(self._load(index), _I64))


class Words(Pointer):
    """64-bit whole numbers, which threads can share."""

    element = _I64

    def __getitem__(self, index: Int | int) -> Int:
        return Int(self.code, self._load(index))

    def peek(self, index: Int | int) -> Int:
        return Int(self.code, self.builder.load_atomic((self + index).value, "acquire", 8, typ=_I64))

    def increment(self, index: Int | int) -> Int:
        """Atomically. Returns the number before."""
        return Int(
            self.code, self.builder.atomic_rmw("add", (self + index).value, self.code.integer(1).value, "acq_rel")
        )


class Bytes(Pointer):
    element = _I8

    def as_floats(self, indices: Sequence[Int]) -> Vector:
        vector = ir.Constant(ir.VectorType(_I32, len(indices)), None)
        for lane, index in enumerate(indices):
            vector = self.builder.insert_element(
                vector, self.builder.zext(self._load(index), _I32), ir.Constant(_I32, lane)
            )
        return Vector(self.code, self.builder.sitofp(vector, ir.VectorType(_F32, len(indices))))
