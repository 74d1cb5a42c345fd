"""The tiles of a matrix product and of a transposition, whose values stay in vector registers.

Their shapes depend on the CPU, but the order in which each result is summed does not.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qsweep.compiler import CPU_FEATURES
from qsweep.models.kernels.codegen import INDEX, Code, writing

TILE_ROWS = 6
LOW_TILE_ROWS = 4
TILE_COLUMNS = 64 if "+avx512f" in CPU_FEATURES else 16
"""The width of a tile, which is as large as the CPU's vector registers can hold."""
NARROW_TILE_ROWS = 8
"""The height of a tile that is one register wide. With fewer sums, each would wait for itself."""
NARROW_TILE_COLUMNS = 16 if "+avx512f" in CPU_FEATURES else 8
THIN_TILE_COLUMNS = 4
"""The width of a tile for the last few columns. Wider loads would straddle cache lines."""
STRIP_ROWS = TILE_ROWS * NARROW_TILE_ROWS
"""The height of a strip of tiles, which is a whole number of them at any width."""
TRANSPOSE_BLOCK = 8


@intrinsic
def multiply_strip(  # type: ignore[no-untyped-def]
    _, a, row_offsets, inner_offsets, first, count, b, b_offset, b_stride, start, c, top, column
):
    """Set a strip of `c`'s columns to `start + a @ b`, and return its width.

    The strip is the widest that fits at `column`, and has the `STRIP_ROWS` rows from `top`. Only
    `count` terms from the `first` are summed. The rows of `b` that they use lie `b_stride` apart
    from `b_offset` on.
    """
    index = types.intp
    signature = index(
        a, row_offsets, inner_offsets, index, index, b, index, index, start, c, index, index
    )
    return signature, writing(_write_strips)


def _write_strips(code: Code, *arguments: Any) -> Any:
    """Write the code of `multiply_strip`, which picks the first width that fits."""
    builder = code.builder
    c, _, column = arguments[-3:]
    columns_left = builder.sub(code.shape(c)[1], column)
    chosen = cgutils.alloca_once_value(builder, columns_left)
    done = builder.append_basic_block()
    for width in sorted({TILE_COLUMNS, TILE_COLUMNS // 2, NARROW_TILE_COLUMNS}, reverse=True):
        with builder.if_then(builder.icmp_signed(">=", columns_left, INDEX(width))):
            _write_strip(code, width, None, *arguments)
            builder.store(INDEX(width), chosen)
            builder.branch(done)
    is_thin = builder.icmp_signed("<=", columns_left, INDEX(THIN_TILE_COLUMNS))
    with builder.if_else(is_thin) as (thin, narrow):
        with thin:
            _write_strip(code, THIN_TILE_COLUMNS, columns_left, *arguments)
        with narrow:
            _write_strip(code, NARROW_TILE_COLUMNS, columns_left, *arguments)
    builder.branch(done)
    builder.position_at_end(done)
    return builder.load(chosen)


def _write_strip(code: Code, width: int, used: Any, *arguments: Any) -> None:
    """Write the loop over a strip's tiles. If `used` is given, only that many columns exist."""
    builder = code.builder
    *factors, c, top, column = arguments
    height = NARROW_TILE_ROWS if width <= NARROW_TILE_COLUMNS else TILE_ROWS
    rows = code.shape(c)[0]
    bottom = code.plus(code.below(code.plus(top, STRIP_ROWS - 1), rows), 1)
    with cgutils.for_range_slice(builder, top, bottom, INDEX(height)) as (row, _):
        if width < TILE_COLUMNS:
            _write_tile(code, height, width, used, *factors, c, row, column)
            return
        # Batch sizes are rarely multiples of TILE_ROWS, so the widest tile has a lower form too.
        is_low = builder.icmp_signed("<=", builder.sub(rows, row), INDEX(LOW_TILE_ROWS))
        with builder.if_else(is_low) as (low, whole):
            with low:
                _write_tile(code, LOW_TILE_ROWS, width, used, *factors, c, row, column)
            with whole:
                _write_tile(code, height, width, used, *factors, c, row, column)


def _write_tile(code: Code, height: int, width: int, used: Any, *arguments: Any) -> None:
    """Write the code for the tile at one row and column, whose sums stay in registers."""
    a, row_offsets, inner_offsets, first, count, b, b_offset, b_stride, start, c, row, column = (
        arguments
    )
    builder = code.builder

    def load(pointer: Any) -> Any:
        return code.load(pointer, width) if used is None else code.load_first(pointer, width, used)

    # Past the last row, the tile computes that row again, which needs no code of its own.
    rows = [code.below(code.plus(row, r), code.shape(c)[0]) for r in range(height)]
    starts = [code.cell(start, code.below(r, code.shape(start)[0]), column) for r in rows]
    totals = [cgutils.alloca_once_value(builder, load(start)) for start in starts]
    lefts = [code.at(a.data, code.offset(row_offsets, r)) for r in rows]
    with cgutils.for_range(builder, count) as loop:
        right = load(code.at(b.data, builder.add(b_offset, builder.mul(loop.index, b_stride))))
        inner = code.offset(inner_offsets, builder.add(first, loop.index))
        for total, left in zip(totals, lefts, strict=True):
            factor = code.splat(builder.load(code.at(left, inner)), width)
            builder.store(code.apply("fma", factor, right, builder.load(total)), total)
    for total, r in zip(totals, rows, strict=True):
        if used is None:
            code.store(builder.load(total), code.cell(c, r, column))
        else:
            code.store_first(builder.load(total), code.cell(c, r, column), used)


@intrinsic
def copy_tile_row(_, source, source_offset, destination, offset):  # type: ignore[no-untyped-def]
    """Copy `TILE_COLUMNS` values from one contiguous array to another."""

    def write(code: Code, source: Any, source_offset: Any, destination: Any, offset: Any) -> None:
        values = code.load(code.at(source.data, source_offset), TILE_COLUMNS)
        code.store(values, code.at(destination.data, offset))

    return types.void(source, types.intp, destination, types.intp), writing(write)


@intrinsic
def transpose_block(_, source, destination, row, column):  # type: ignore[no-untyped-def]
    """Copy the square at (row, column) of `source` to (column, row) of `destination`."""
    return types.void(source, destination, types.intp, types.intp), writing(_write_transpose)


def _write_transpose(code: Code, source: Any, destination: Any, row: Any, column: Any) -> None:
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
