"""A small language for kernels. Running Python code on these objects writes LLVM instructions.

A Python loop is unrolled, and a loop over `code.range` becomes a loop in the kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, Self, TypeVar

from llvmlite import ir

from darknet_py.engines.cpu.processor import Processor
from darknet_py.engines.cpu.vectors import Expression, Vector

_I8, _I32, _I64, _F32, _POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.PointerType()
_FLUSH_ON_X86, _FLUSH_ON_ARM, _YIELD_ON_ARM = 0x8040, 1 << 24, 1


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

    def range(self, stop: Int | int, step: Int | int = 1) -> Iterator[Int]:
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

    def when(self, condition: Any, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition, likely)

    def either(self, condition: Any) -> Iterator[bool]:
        """The body of a loop over this is written twice, for where the condition holds and for where it does not."""
        with self.builder.if_else(condition) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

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
        elif self.processor.arm:
            self.intrinsic("llvm.aarch64.hint", ir.VoidType(), ir.Constant(_I32, _YIELD_ON_ARM))

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Dead channels of trained models decay to numbers so small that processors take a slow path."""
        if self.processor.arm:
            control = self.intrinsic("llvm.aarch64.get.fpcr", _I64)
            self.intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), self.builder.or_(control, _I64(_FLUSH_ON_ARM)))
            yield
            self.intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), control)
            return
        if not self.processor.x86:
            yield
            return
        before, during = self._reserve(_I32), self._reserve(_I32)
        self.intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), before)
        flags = self.builder.or_(self.builder.load(before, typ=_I32), ir.Constant(_I32, _FLUSH_ON_X86))
        self.builder.store(flags, during)
        self.intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), during)
        yield
        self.intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), before)

    def _reserve(self, kind: Any) -> Any:
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(kind)
        slot.type = _POINTER
        return slot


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

    def equals(self, other: Int | int) -> Any:
        return self.builder.icmp_signed("==", self.value, self.code.integer(other).value)

    def minimum(self, other: Int) -> Int:
        return self._like(self.builder.select(self < other, self.value, other.value))

    __radd__, __rmul__ = __add__, __mul__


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
        return Vector.of_one(self.code, self._load(index)).spread(0, lanes or self.code.lanes)

    def prefetch(self) -> None:
        """Ask for this cache line in the second-level cache."""
        self.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), self.value, *(ir.Constant(_I32, n) for n in (0, 2, 1)))


class Shorts(Pointer):
    """16-bit whole numbers."""

    element = ir.IntType(16)

    def __setitem__(self, index: Int | int, vector: Vector) -> None:
        """Rounds the vector's floats."""
        self.builder.store(vector.as_int16(), (self + index).value, align=2)


class Offsets(Pointer):
    """32-bit whole numbers."""

    element = _I32

    def __getitem__(self, index: Int | int) -> Int:
        return Int(self.code, self.builder.sext(self._load(index), _I64))


class Words(Pointer):
    """64-bit whole numbers, which threads can share.

    An `increase` releases all that its thread has written, and a `peek` that sees it acquires that. On a weakly ordered
    processor such as Arm, nothing else makes one step's maps visible to the next.
    """

    element = _I64

    def __getitem__(self, index: Int | int) -> Int:
        return Int(self.code, self._load(index))

    def peek(self, index: Int | int) -> Int:
        return Int(self.code, self.builder.load_atomic((self + index).value, "acquire", 8, typ=_I64))

    def increase(self, index: Int | int, amount: Int | int) -> Int:
        """Atomically. Returns the number before."""
        return Int(
            self.code, self.builder.atomic_rmw("add", (self + index).value, self.code.integer(amount).value, "acq_rel")
        )


class Bytes(Pointer):
    element = _I8

    def as_floats(self, count: int, stride: Int | None) -> Vector:
        """Bytes that are `stride` apart, or without one side by side, which takes fewer loads."""
        kind = ir.VectorType(_I8, count)
        if stride is None:
            vector = self._load(0, kind)
        else:
            vector = ir.Constant(kind, None)
            for lane in range(count):
                vector = self.builder.insert_element(vector, self._load(stride * lane), ir.Constant(_I32, lane))
        return Vector(self.code, self.builder.uitofp(vector, ir.VectorType(_F32, count)))
