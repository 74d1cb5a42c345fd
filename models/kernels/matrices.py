"""Products, transpositions and sums of contiguous float32 matrices."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.lanes import LANES, load, store
from qsweep.models.kernels.tiles import (
    STRIP_ROWS,
    TILE_COLUMNS,
    TILE_ROWS,
    TRANSPOSE_BLOCK,
    copy_tile_row,
    multiply_strip,
    transpose_block,
)
from qsweep.models.kernels.views import matrix_at

CACHE_LINE_FLOATS = 16
L1_CACHE_FLOATS = 8192
PANEL_FLOATS = 6144
"""The most values of a block that one strip of tiles reads. They stay in the L1 cache."""
PACKED_FLOATS = 32_768
"""The size of a packed block. It stays in the L2 cache while the other factor's rows pass it."""
PACKED_COLUMNS = 512
"""The most columns that a packed block has."""
FEW_COLUMNS = 5
"""A layer with fewer outputs than this may compute its weight's gradient as a transpose."""
STREAMED_ROWS = 16
"""The hardware can prefetch about this many rows at once."""


@kernel
def empty(rows: int, columns: int) -> np.ndarray:
    """A new matrix that starts on a cache line, so that no vector in it straddles two."""
    memory = np.empty(rows * columns + CACHE_LINE_FLOATS, np.float32)
    # The address is counted in floats, of 4 bytes each.
    first = -(np.int64(memory.ctypes.data) // 4) % CACHE_LINE_FLOATS
    return matrix_at(memory, first, rows, columns)


@kernel
def zeros(rows: int, columns: int) -> np.ndarray:
    """A new matrix of zeros that starts on a cache line."""
    matrix = empty(rows, columns)
    for i in range(matrix.size):
        matrix.flat[i] = 0
    return matrix


@kernel
def matmul(
    a: np.ndarray,
    row_offsets: np.int64 | np.ndarray,
    inner_offsets: np.int64 | np.ndarray,
    b: np.ndarray,
    start: np.ndarray,
    c: np.ndarray,
) -> None:
    """Set `c` to `start + a @ b`. `start` may be `c` itself, or a single row such as a bias.

    Element (i, k) of the left factor is `a.flat[row_offsets[i] + inner_offsets[k]]`, where an
    integer stands for the multiples of itself. So it can be a matrix, the transpose of one, or the
    patches of an image. Every result is one chain of fused multiply-adds, in the order of k.
    """
    inner, columns = b.shape
    rows = len(c)
    block_rows, block_columns, is_packed = _blocks(len(c), inner, columns)
    panels = empty(PACKED_FLOATS // TILE_COLUMNS, TILE_COLUMNS) if is_packed else b
    for first in range(0, inner, block_rows):
        count = min(block_rows, inner - first)
        so_far = c if first else start
        for left in range(0, columns, block_columns):
            right = min(left + block_columns, columns)
            if is_packed:
                _pack(b, first, count, left, right, panels)
            for row in range(0, rows, STRIP_ROWS):
                column = left
                while column < right:
                    offset = first * columns + column
                    if is_packed:
                        panel, within = divmod(column - left, TILE_COLUMNS)
                        offset = panel * count * TILE_COLUMNS + within
                    column += multiply_strip(
                        a, row_offsets, inner_offsets, first, count,
                        panels, offset, panels.shape[1], so_far, c, row, column,
                    )  # fmt: skip


@kernel
def _blocks(rows: int, inner: int, columns: int) -> tuple[int, int, bool]:
    """The rows and columns of the blocks that `matmul` takes `b` in, and whether it packs them."""
    size = inner * columns
    if size <= L1_CACHE_FLOATS:
        return inner, columns, False
    if columns <= TILE_COLUMNS:
        return PANEL_FLOATS // columns, columns, False
    # Packing repays itself over several tiles, or sooner where `b` would come from beyond L2.
    if rows > (TILE_ROWS if size > PACKED_FLOATS else STRIP_ROWS):
        block_columns = min(-(-columns // TILE_COLUMNS) * TILE_COLUMNS, PACKED_COLUMNS)
        block_rows = min(PACKED_FLOATS // block_columns, PANEL_FLOATS // TILE_COLUMNS)
        return block_rows, block_columns, True
    return STREAMED_ROWS if size > PACKED_FLOATS else inner, columns, False


@kernel
def _pack(b: np.ndarray, first: int, count: int, left: int, right: int, panels: np.ndarray) -> None:
    """Copy a block of `b` so that the columns which one tile reads lie one after another."""
    whole, rest = divmod(right - left, TILE_COLUMNS)
    for k in range(count):
        source = b[first + k, left:right]
        for panel in range(whole):
            copy_tile_row(source, panel * TILE_COLUMNS, panels, (panel * count + k) * TILE_COLUMNS)
        for j in range(rest):
            panels[whole * count + k, j] = source[whole * TILE_COLUMNS + j]


@kernel
def transposed(matrix: np.ndarray) -> np.ndarray:
    """A contiguous copy of the matrix's transpose."""
    result = empty(matrix.shape[1], matrix.shape[0])
    transpose(matrix, result)
    return result


@kernel
def transpose(matrix: np.ndarray, result: np.ndarray) -> None:
    """Write the matrix's transpose into `result`."""
    rows, columns = matrix.shape
    if min(rows, columns) < TRANSPOSE_BLOCK:
        for column in range(columns):
            for row in range(rows):
                result[column, row] = matrix[row, column]
        return
    last_row, last_column = rows - TRANSPOSE_BLOCK, columns - TRANSPOSE_BLOCK
    for row in range(0, rows, TRANSPOSE_BLOCK):
        for column in range(0, columns, TRANSPOSE_BLOCK):
            transpose_block(matrix, result, min(row, last_row), min(column, last_column))


@kernel
def add_column_sums(matrix: np.ndarray, sums: np.ndarray) -> None:
    """Add the matrix's rows, in order, to the single row `sums`."""
    for top in range(0, len(matrix), STREAMED_ROWS):
        for column in range(0, matrix.shape[1], LANES):
            total = load(sums, 0, column)
            for row in range(top, min(top + STREAMED_ROWS, len(matrix))):
                total = total + load(matrix, row, column)
            store(sums, 0, column, total)


@kernel
def linear(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """`inputs @ weight + bias`."""
    outputs = empty(len(inputs), weight.shape[1])
    matmul(inputs, inputs.shape[1], np.int64(1), weight, bias, outputs)
    return outputs


@kernel
def add_linear_gradients(
    inputs: np.ndarray, grad_outputs: np.ndarray, grad_weight: np.ndarray, grad_bias: np.ndarray
) -> None:
    """Add to the gradients of `linear`'s weight and bias, given that of its outputs."""
    size, outputs = grad_weight.shape
    one = np.int64(1)
    # This product gives the same bits either way round, so the faster is taken.
    if outputs < FEW_COLUMNS <= size:
        total = transposed(grad_weight)
        matmul(grad_outputs, one, outputs, inputs, total, total)
        transpose(total, grad_weight)
    else:
        matmul(inputs, one, size, grad_outputs, grad_weight, grad_weight)
    add_column_sums(grad_outputs, grad_bias)
