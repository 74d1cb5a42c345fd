"""Writing LLVM's vector instructions, for the innermost loops of the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

FLOAT = ir.FloatType()
INDEX = ir.IntType(64)
ALIGNMENT = ir.IntType(32)(4)


class Code:
    """Helpers that write vector instructions on float32 arrays."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def shape(self, array: Any) -> list[Any]:
        return cgutils.unpack_tuple(self.builder, array.shape)

    def plus(self, index: Any, count: int) -> Any:
        return self.builder.add(index, INDEX(count))

    def below(self, index: Any, count: Any) -> Any:
        """The index, or the last one that is below `count`."""
        is_inside = self.builder.icmp_signed("<", index, count)
        return self.builder.select(is_inside, index, self.plus(count, -1))

    def offset(self, offsets: Any, index: Any) -> Any:
        """The offset of item `index`, where `offsets` is either a stride or a table of offsets."""
        if isinstance(offsets, ir.Value):
            return self.builder.mul(index, offsets)
        return self.builder.load(self.builder.gep(offsets.data, [index]))

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [offset])

    def cell(self, matrix: Any, row: Any, column: Any) -> Any:
        start = self.builder.mul(row, self.shape(matrix)[1])
        return self.at(matrix.data, self.builder.add(start, column))

    def load(self, pointer: Any, width: int) -> Any:
        vector = ir.VectorType(FLOAT, width)
        return self.builder.load(self.builder.bitcast(pointer, vector.as_pointer()), align=4)

    def store(self, vector: Any, pointer: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=4)

    def _first_lanes(self, width: int, count: Any) -> Any:
        """The mask of the first `count` lanes."""
        lane = ir.IntType(32)
        counts = self.splat(self.builder.trunc(count, lane), width)
        return self.builder.icmp_signed("<", ir.VectorType(lane, width)(list(range(width))), counts)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call one of LLVM's own functions, which returns the type `result`."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def load_first(self, pointer: Any, width: int, count: Any) -> Any:
        """A vector of `count` values and then zeros. The memory after the values is not read."""
        vector = ir.VectorType(FLOAT, width)
        pointer = self.builder.bitcast(pointer, vector.as_pointer())
        mask = self._first_lanes(width, count)
        name = f"llvm.masked.load.v{width}f32.p0"
        return self._call(name, vector, pointer, ALIGNMENT, mask, vector(None))

    def store_first(self, vector: Any, pointer: Any, count: Any) -> None:
        """Write only the vector's first `count` values."""
        width = vector.type.count
        pointer = self.builder.bitcast(pointer, vector.type.as_pointer())
        mask = self._first_lanes(width, count)
        name = f"llvm.masked.store.v{width}f32.p0"
        self._call(name, ir.VoidType(), vector, pointer, ALIGNMENT, mask)

    def _if_whole(self, width: int, count: Any) -> Any:
        """The two branches for a whole vector and a part of one. Masks are slow on many CPUs."""
        is_whole = self.builder.icmp_signed(">=", count, INDEX(width))
        return self.builder.if_else(is_whole, likely=True)

    def load_up_to(self, pointer: Any, width: int, count: Any) -> Any:
        """A vector of at most `count` values, and then zeros."""
        result = cgutils.alloca_once(self.builder, ir.VectorType(FLOAT, width))
        with self._if_whole(width, count) as (whole, part):
            with whole:
                self.builder.store(self.load(pointer, width), result)
            with part:
                self.builder.store(self.load_first(pointer, width, count), result)
        return self.builder.load(result)

    def store_up_to(self, vector: Any, pointer: Any, count: Any) -> None:
        """Write at most `count` of the vector's values."""
        with self._if_whole(vector.type.count, count) as (whole, part):
            with whole:
                self.store(vector, pointer)
            with part:
                self.store_first(vector, pointer, count)

    def splat(self, value: Any, width: int) -> Any:
        """A vector with the value in every lane."""
        single = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, INDEX(0))
        return self.shuffle(single, single, [0] * width)

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, second, order)

    def apply(self, name: str, *vectors: Any) -> Any:
        """One of LLVM's functions that work lane by lane, such as `sqrt`.

        `fma` multiplies and adds with one rounding, which every CPU does alike.
        """
        kind = vectors[0].type
        return self._call(f"llvm.{name}.v{kind.count}f32", kind, *vectors)


def writing(write: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `write(code, *arguments)` into the code generator that an intrinsic returns."""

    def generate(*from_numba: Any) -> Any:
        code = Code(*from_numba)
        return write(code, *code.arguments)

    return generate
