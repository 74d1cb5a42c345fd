"""The innermost loops, written as LLVM vector code because numba would not keep them in registers.

Their shapes depend on the CPU, but the order in which each result is summed does not.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qsweep.compiler import CPU_FEATURES

TILE_ROWS = 6
LOW_TILE_ROWS = 4
TILE_COLUMNS = 64 if "+avx512f" in CPU_FEATURES else 16
"""The width of a tile, which is as large as the CPU's vector registers can hold."""
SUM_LANES = 16
"""A sum along a row is made of this many interleaved partial sums, on every CPU."""
TRANSPOSE_BLOCK = 8

FLOAT = ir.FloatType()
INDEX = ir.IntType(64)


class _Code:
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

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, second, order)

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        """`total += left * right` with one rounding, which every CPU does alike."""
        kind = ir.FunctionType(left.type, [left.type] * 3)
        name = f"llvm.fma.v{left.type.count}f32"
        fma = cgutils.get_or_insert_function(self.builder.module, kind, name)
        self.builder.store(self.builder.call(fma, [left, right, self.builder.load(total)]), total)


def _writing(write: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `write(code, *arguments)` into the code generator that an intrinsic returns."""

    def generate(*from_numba: Any) -> Any:
        code = _Code(*from_numba)
        return write(code, *code.arguments)

    return generate


@intrinsic
def multiply_tile(  # type: ignore[no-untyped-def]
    _, a, row_offsets, inner_offsets, first, count, b, b_offset, b_stride, start, c, row, column
):
    """Set the widest tile of `c` that fits at (row, column) to `start + a @ b`; return its width.

    Only `count` terms from the `first` are summed. The rows of `b` that they use lie `b_stride`
    apart from `b_offset` on.
    """
    index = types.intp
    signature = index(
        a, row_offsets, inner_offsets, index, index, b, index, index, start, c, index, index
    )
    return signature, _writing(_write_tiles)


def _write_tiles(code: _Code, *arguments: Any) -> Any:
    """Write the code of `multiply_tile`, which picks the first shape of tile that fits."""
    builder = code.builder
    c, row, column = arguments[-3:]
    rows, columns = code.shape(c)
    rows_left = builder.sub(rows, row)
    columns_left = builder.sub(columns, column)
    chosen = cgutils.alloca_once_value(builder, INDEX(0))
    done = builder.append_basic_block()
    widths = [TILE_COLUMNS >> halvings for halvings in range(TILE_COLUMNS.bit_length())]
    # Batch sizes are rarely multiples of TILE_ROWS, so the widest tile also comes in a lower form.
    shapes = [(LOW_TILE_ROWS, TILE_COLUMNS)]
    shapes += [(TILE_ROWS, width) for width in widths]
    for height, width in shapes:
        fits = builder.icmp_signed(">=", columns_left, INDEX(width))
        if height < TILE_ROWS:
            fits = builder.and_(fits, builder.icmp_signed("<=", rows_left, INDEX(height)))
        with builder.if_then(fits):
            _write_tile(code, height, width, *arguments)
            builder.store(INDEX(width), chosen)
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)
    return builder.load(chosen)


def _write_tile(code: _Code, height: int, width: int, *arguments: Any) -> None:
    """Write the code for one shape of tile, given the arguments of `multiply_tile`."""
    a, row_offsets, inner_offsets, first, count, b, b_offset, b_stride, start, c, row, column = (
        arguments
    )
    builder = code.builder
    # Past the last row, the tile computes that row again, which needs no code of its own.
    rows = [code.below(code.plus(row, r), code.shape(c)[0]) for r in range(height)]
    starts = [code.cell(start, code.below(r, code.shape(start)[0]), column) for r in rows]
    totals = [cgutils.alloca_once_value(builder, code.load(start, width)) for start in starts]
    lefts = [code.at(a.data, code.offset(row_offsets, r)) for r in rows]
    with cgutils.for_range(builder, count) as loop:
        right = code.at(b.data, builder.add(b_offset, builder.mul(loop.index, b_stride)))
        right = code.load(right, width)
        inner = code.offset(inner_offsets, builder.add(first, loop.index))
        for total, left in zip(totals, lefts, strict=True):
            value = code.load(code.at(left, inner), 1)
            code.add_product(total, code.shuffle(value, value, [0] * width), right)
    for total, r in zip(totals, rows, strict=True):
        code.store(builder.load(total), code.cell(c, r, column))


@intrinsic
def copy_tile_row(_, source, source_offset, destination, offset):  # type: ignore[no-untyped-def]
    """Copy `TILE_COLUMNS` values from one contiguous array to another."""

    def write(code: _Code, source: Any, source_offset: Any, destination: Any, offset: Any) -> None:
        values = code.load(code.at(source.data, source_offset), TILE_COLUMNS)
        code.store(values, code.at(destination.data, offset))

    return types.void(source, types.intp, destination, types.intp), _writing(write)


@intrinsic
def row_dot(_, left, right, row):  # type: ignore[no-untyped-def]
    """The sum of `left[row] * right[row]`, or of `left[row]` alone if `right` is None."""
    return types.float32(left, right, types.intp), _writing(_write_row_dot)


def _write_row_dot(code: _Code, left: Any, right: Any, row: Any) -> Any:
    builder = code.builder
    length = code.shape(left)[1]

    def summed(initial: Any, first: Any, end: Any) -> Any:
        total = cgutils.alloca_once_value(builder, initial)
        width = initial.type.count
        with cgutils.for_range_slice(builder, first, end, INDEX(width)) as (index, _):
            terms = code.load(code.cell(left, row, index), width)
            if isinstance(right, ir.Value):
                builder.store(builder.fadd(builder.load(total), terms), total)
            else:
                code.add_product(total, terms, code.load(code.cell(right, row, index), width))
        return builder.load(total)

    in_lanes = builder.and_(length, INDEX(-SUM_LANES))
    sums = summed(ir.VectorType(FLOAT, SUM_LANES)([0.0] * SUM_LANES), INDEX(0), in_lanes)
    while half := sums.type.count // 2:
        lower = code.shuffle(sums, sums, range(half))
        upper = code.shuffle(sums, sums, range(half, 2 * half))
        sums = builder.fadd(lower, upper)
    return builder.extract_element(summed(sums, in_lanes, length), INDEX(0))


@intrinsic
def transpose_block(_, source, destination, row, column):  # type: ignore[no-untyped-def]
    """Copy the square at (row, column) of `source` to (column, row) of `destination`."""
    return types.void(source, destination, types.intp, types.intp), _writing(_write_transpose)


def _write_transpose(code: _Code, source: Any, destination: Any, row: Any, column: Any) -> None:
    size = TRANSPOSE_BLOCK
    half = TRANSPOSE_BLOCK // 2
    rows = [code.load(code.cell(source, code.plus(row, r), column), size) for r in range(size)]
    zipped = [lane for pair in range(size) for lane in (pair, size + pair)]
    # Interleaving the upper rows with the lower ones, log2(size) times over, is a transposition.
    for _ in range(size.bit_length() - 1):
        rows = [
            code.shuffle(upper, lower, lanes)
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
            for lanes in (zipped[:size], zipped[size:])
        ]
    for r, vector in enumerate(rows):
        code.store(vector, code.cell(destination, code.plus(column, r), row))


@intrinsic
def matrix_at(_, memory, offset, rows, columns):  # type: ignore[no-untyped-def]
    """A [rows, columns] view into contiguous memory. It is several times cheaper than `reshape`."""
    kind = types.Array(types.float32, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, offset, rows, columns = _Code(context, builder, signature, values).arguments
        view = context.make_array(kind)(context, builder)
        strides = [builder.mul(columns, INDEX(4)), INDEX(4)]
        data = builder.gep(source.data, [offset])
        context.populate_array(
            view,
            data=data,
            shape=[rows, columns],
            strides=strides,
            itemsize=4,
            meminfo=source.meminfo,
        )
        context.nrt.incref(builder, kind, view._getvalue())
        return view._getvalue()

    return kind(memory, types.intp, types.intp, types.intp), generate
