"""A vector of 16 float32 values, with which a kernel works along the rows of a matrix.

Arithmetic on `Lanes` rounds each value as scalar code would, so it changes no result. A number
among the operands becomes a float32 in every lane. This is for the hottest loops: numba's own
vectorisation checks for overlapping arrays in every row, and on Intel's CPUs fills half a register.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from qsweep.models.kernels.codegen import FLOAT, INDEX, Code, writing

LANES = 16
"""A sum along a row is made of this many interleaved partial sums, on every CPU."""
VECTOR = ir.VectorType(FLOAT, LANES)
BITS = ir.VectorType(ir.IntType(32), LANES)

Lanes = Any
"""The annotation of such a vector, which exists only inside kernels."""


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


_LANES = _LanesType()


def _operand(kind: Any) -> Any:
    """The type in which an operand is taken. A number is rounded to float32."""
    return kind if kind == _LANES else types.float32


def _as_vector(code: Code, value: Any) -> Any:
    return value if value.type == VECTOR else code.splat(value, LANES)


@intrinsic
def load(_, matrix, row, column):  # type: ignore[no-untyped-def]
    """The values from `matrix[row, column]` on. Past the end of the row they are 0."""

    def write(code: Code, matrix: Any, row: Any, column: Any) -> Any:
        count = code.builder.sub(code.shape(matrix)[1], column)
        return code.load_up_to(code.cell(matrix, row, column), LANES, count)

    return _LANES(matrix, types.intp, types.intp), writing(write)


@intrinsic
def store(_, matrix, row, column, values):  # type: ignore[no-untyped-def]
    """Write the values from `matrix[row, column]` on, as far as the row goes."""

    def write(code: Code, matrix: Any, row: Any, column: Any, values: Any) -> None:
        count = code.builder.sub(code.shape(matrix)[1], column)
        code.store_up_to(_as_vector(code, values), code.cell(matrix, row, column), count)

    return types.void(matrix, types.intp, types.intp, _operand(values)), writing(write)


def _lanewise(write: Callable[..., Any], *operands: Any) -> tuple[Any, Any]:
    """The signature and the code of an intrinsic that is `write(code, *vectors)`."""

    def write_vectors(code: Code, *values: Any) -> Any:
        return write(code, *(_as_vector(code, value) for value in values))

    return _LANES(*map(_operand, operands)), writing(write_vectors)


def _define(function: Callable[[Any, Any], Any], instruction: Callable[..., Any]) -> None:
    """Let one of Python's operators take `Lanes` on either side."""

    @intrinsic
    def apply(_, left, right):  # type: ignore[no-untyped-def]
        return _lanewise(lambda code, *vectors: instruction(code.builder, *vectors), left, right)

    @overload(function, inline="always")
    def for_lanes(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def sqrt(_, values):  # type: ignore[no-untyped-def]
    """Each value's square root."""
    return _lanewise(lambda code, vector: code.apply("sqrt", vector), values)


@intrinsic
def absolute(_, values):  # type: ignore[no-untyped-def]
    """Each value without its sign."""
    return _lanewise(lambda code, vector: code.apply("fabs", vector), values)


@intrinsic
def where_below(_, values, limit, if_below, otherwise):  # type: ignore[no-untyped-def]
    """`np.where(values < limit, if_below, otherwise)`."""

    def write(code: Code, values: Any, limit: Any, if_below: Any, otherwise: Any) -> Any:
        is_below = code.builder.fcmp_ordered("<", values, limit)
        return code.builder.select(is_below, if_below, otherwise)

    return _lanewise(write, values, limit, if_below, otherwise)


@intrinsic
def power_of_two(_, values):  # type: ignore[no-untyped-def]
    """Two to the power of the whole number that each value has in its lowest bits."""

    def write(code: Code, values: Any) -> Any:
        builder = code.builder
        # A float32 holds its exponent, plus 127, above the 23 bits of its fraction.
        exponents = builder.add(builder.bitcast(values, BITS), BITS([127] * LANES))
        return builder.bitcast(builder.shl(exponents, BITS([23] * LANES)), VECTOR)

    return _lanewise(write, values)


@intrinsic
def row_dot(_, left, right, row):  # type: ignore[no-untyped-def]
    """The sum of `left[row] * right[row]`, or of `left[row]` alone if `right` is None."""

    def write(code: Code, left: Any, right: Any, row: Any) -> Any:
        def added(total: Any, column: Any) -> Any:
            width = total.type.count
            terms = code.load(code.cell(left, row, column), width)
            if isinstance(right, ir.Value):
                return code.builder.fadd(total, terms)
            return code.apply("fma", terms, code.load(code.cell(right, row, column), width), total)

        return _sum_along_row(code, code.shape(left)[1], added)

    return types.float32(left, right, types.intp), writing(write)


@intrinsic
def squared_deviations(_, matrix, row, mean):  # type: ignore[no-untyped-def]
    """The sum of the squares of `matrix[row] - mean`."""

    def write(code: Code, matrix: Any, row: Any, mean: Any) -> Any:
        def added(total: Any, column: Any) -> Any:
            width = total.type.count
            values = code.load(code.cell(matrix, row, column), width)
            deviations = code.builder.fsub(values, code.splat(mean, width))
            return code.apply("fma", deviations, deviations, total)

        return _sum_along_row(code, code.shape(matrix)[1], added)

    return types.float32(matrix, types.intp, types.float32), writing(write)


def _sum_along_row(code: Code, length: Any, added: Callable[[Any, Any], Any]) -> Any:
    """Write a sum whose order is the same on every CPU.

    Each lane sums its own terms, halves of the lanes are added until one is left, and then come
    the terms after the last whole vector.

    Args:
        added: Writes a vector of sums plus the terms from a column on.
    """
    builder = code.builder

    def summed(initial: Any, first: Any, end: Any) -> Any:
        total = cgutils.alloca_once_value(builder, initial)
        with cgutils.for_range_slice(builder, first, end, INDEX(initial.type.count)) as (column, _):
            builder.store(added(builder.load(total), column), total)
        return builder.load(total)

    in_lanes = builder.and_(length, INDEX(-LANES))
    sums = summed(VECTOR(None), INDEX(0), in_lanes)
    while half := sums.type.count // 2:
        lower = code.shuffle(sums, sums, range(half))
        upper = code.shuffle(sums, sums, range(half, 2 * half))
        sums = builder.fadd(lower, upper)
    return builder.extract_element(summed(sums, in_lanes, length), INDEX(0))
