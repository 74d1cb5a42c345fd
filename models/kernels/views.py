"""Views of arrays that cost a kernel less than numba's own."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qsweep.models.kernels.codegen import INDEX, Code


@intrinsic
def matrix_at(_, memory, offset, rows, columns):  # type: ignore[no-untyped-def]
    """A [rows, columns] view into contiguous memory. It is several times cheaper than `reshape`."""
    kind = types.Array(types.float32, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, offset, rows, columns = Code(context, builder, signature, values).arguments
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


@intrinsic
def borrowed(_, value):  # type: ignore[no-untyped-def]
    """A view of an array, or of a tuple's arrays, that does not keep their memory alive.

    Nor does any view of that. Counting references is atomic, and would take an eighth of a small
    network's update. A kernel may borrow only its own arguments, which its caller holds, and must
    return nothing that it has borrowed.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def without_owner(kind: Any, item: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                pairs = zip(kind, cgutils.unpack_tuple(builder, item, len(kind)), strict=True)
                return context.make_tuple(builder, kind, [without_owner(*pair) for pair in pairs])
            if not isinstance(kind, types.Array):
                return item
            view = context.make_array(kind)(context, builder, item)
            view.meminfo = view.meminfo.type(None)
            view.parent = view.parent.type(None)
            return view._getvalue()

        return without_owner(signature.args[0], values[0])

    return value(value), generate
