"""The parts that the kernels share: element-wise formulas, addresses in maps, and waiting for the kernel before."""

from functools import cache

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from darknet_py.graph.fusion import Formula

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@cache
def as_text(formula: Formula) -> str:
    """Triton takes a string as a constant, but not nested tuples that hold strings."""
    return ";".join(" ".join(map(str, (function, *arguments))) for function, arguments in formula)


@triton.jit
def evaluate(FORMULA: tl.constexpr, operands: tl.tuple) -> tl.tensor:
    """A formula, `as_text`. The loop runs while the kernel is compiled, and leaves only the arithmetic."""
    steps = ()
    for index in tl.static_range(_count(FORMULA, ";")):
        steps += (_step(_piece(FORMULA, ";", index), steps, operands),)
    return steps[len(steps) - 1]


@triton.jit
def _step(STEP: tl.constexpr, steps: tl.tuple, operands: tl.tuple) -> tl.tensor:
    function: tl.constexpr = _piece(STEP, " ", 0)
    if function == "operand":
        result = operands[_index(STEP, 1)]
    elif function == "constant":
        result = tl.full((), _number(STEP), tl.float32)
    elif _count(STEP, " ") == 2:
        result = _unary(function, steps[_index(STEP, 1)])
    else:
        result = _binary(function, steps[_index(STEP, 1)], steps[_index(STEP, 2)])
    return result


@triton.constexpr_function
def _count(text: str, separator: str) -> int:
    return len(text.split(separator))


@triton.constexpr_function
def _piece(text: str, separator: str, position: int) -> str:
    return text.split(separator)[position]


@triton.constexpr_function
def _index(step: str, position: int) -> int:
    return int(step.split()[position])


@triton.constexpr_function
def _number(step: str) -> float:
    return float(step.split()[1])


@triton.jit
def _unary(FUNCTION: tl.constexpr, x: tl.tensor) -> tl.tensor:
    if FUNCTION == "abs":
        result = tl.abs(x)
    elif FUNCTION == "exp":
        result = _exp(x)
    elif FUNCTION == "floor":
        result = tl.floor(x)
    elif FUNCTION == "sqrt":
        result = tl.sqrt(x)
    elif FUNCTION == "sigmoid":
        result = _quotient(1, 1 + _exp(-x))
    elif FUNCTION == "tanh":
        # Near zero, the first form would lose its digits in the subtraction.
        result = tl.where(tl.abs(x) > 0.03, _quotient(2, 1 + _exp(-2 * x)) - 1, x - x * x * x * (1 / 3))
    else:
        tl.static_assert(FUNCTION == "step")
        result = (x > 0).to(tl.float32)
    return result


@triton.jit
def _binary(FUNCTION: tl.constexpr, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if FUNCTION == "add":
        result = a + b
    elif FUNCTION == "sub":
        result = a - b
    elif FUNCTION == "mul":
        result = a * b
    elif FUNCTION == "div":
        result = _quotient(a, b)
    elif FUNCTION == "maximum":
        result = tl.maximum(a, b, tl.PropagateNan.ALL)
    else:
        tl.static_assert(FUNCTION == "minimum")
        result = tl.minimum(a, b, tl.PropagateNan.ALL)
    return result


# The care that `tl.exp` and `/` take over numbers below 1e-38 would double the instructions of mish.


@triton.jit
def _exp(x: tl.tensor) -> tl.tensor:
    return tl.exp2(x * 1.4426950408889634)


@triton.jit
def _quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        reciprocal = 1 / b
    else:
        reciprocal = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [b], tl.float32, True, 1)
    return a * reciprocal


@triton.jit
def store_epilogue(
    FORMULA: tl.constexpr,
    first: tl.tensor,
    operands: tl.tuple,
    operand_pitches: tl.tuple,
    out: tl.tensor,
    out_pitch: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    VECTOR: tl.constexpr,
) -> None:
    """Store the formula of `first` and of the maps `operands`, at those pixels and channels of `out`."""
    values = (first,)
    for index in tl.static_range(len(operands)):
        offsets = pixel * aligned(operand_pitches[index], VECTOR) + channel
        values += (tl.load(operands[index] + offsets, mask).to(tl.float32),)
    result = evaluate(FORMULA, values).to(out.dtype.element_ty)
    if out.dtype.element_ty == tl.float16:
        # Infinity times zero is NaN. An overflow then reaches the outputs, even through activations that saturate.
        result += result * 0
    tl.store(out + pixel * aligned(out_pitch, VECTOR) + channel, result, mask)


@triton.jit
def aligned(size: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """`size`, which is a multiple of `VECTOR`, in a form that tells the compiler so."""
    return size // VECTOR * VECTOR


@triton.jit
def divide(number: tl.tensor, divisor: tl.tensor) -> tl.tuple:
    """Quotient and remainder of numbers that are not negative. Unsigned division takes fewer instructions."""
    quotient = (number.to(tl.uint32) // divisor.to(tl.uint32)).to(tl.int32)
    return quotient, number - quotient * divisor


@triton.jit
def is_within(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """0 <= index < size, in one comparison."""
    return index.to(tl.uint32) < size.to(tl.uint32)


@triton.jit
def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
    """Call this before touching any map. What comes before it runs while the previous kernel is still at work."""
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()
