"""Asking the CPU for memory ahead of its use, since a sampled step is seldom in any cache."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

NUMBER = ir.IntType(32)
OPTIONS = (NUMBER(0), NUMBER(2), NUMBER(1))
"""LLVM's words for: to be read, into the L2 cache, as data."""


@intrinsic
def prefetch(_, matrix, row, column):  # type: ignore[no-untyped-def]
    """Start to fetch `matrix[row, column]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(matrix)(context, builder, values[0])
        item = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, NUMBER, NUMBER, NUMBER])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(item, cgutils.voidptr_t), *OPTIONS])

    return types.void(matrix, types.intp, types.intp), generate
