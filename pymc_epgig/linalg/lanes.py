"""Vectors of 16 numbers that a kernel holds in registers, to treat 16 problems at once.

LLVM vectorises only an innermost loop, so by itself it would keep 16 running sums in memory. It
splits these vectors to suit any processor. They can be added, subtracted and multiplied, and the
right operand may be a number. In Python they are arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

WIDTH = 16


def load(table: np.ndarray, row: int) -> Any:
    """Return a row of a contiguous table with ``WIDTH`` columns. ``row`` must not be negative."""
    return table[row].copy()


def store(table: np.ndarray, row: int, lanes: Any) -> None:
    """Write a row of such a table."""
    table[row] = lanes


def sqrt(lanes: Any) -> Any:
    """Return the square root of each lane."""
    return np.sqrt(lanes)


def maximum(lanes: Any, others: Any) -> Any:
    """Return the greater value in each lane, or the first if either is NaN."""
    return np.where(others > lanes, others, lanes)


class Lanes(types.Type):
    """numba's type for such a vector."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"lanes of {dtype}")


@extending.register_model(Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        entry = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(entry, WIDTH))


def _lanes_of(table: Any) -> Lanes | None:
    suits = isinstance(table, types.Array) and table.ndim == 2 and table.layout == "C"
    return Lanes(table.dtype) if suits else None


def _common(left: Any, right: Any) -> Lanes | None:
    """Return the type of a result, if lanes meet their like or a number."""
    suits = isinstance(left, Lanes) and (left == right or isinstance(right, types.Number))
    return left if suits else None


def _declare(function: Callable[..., Any], result: Callable[..., Any]) -> None:
    extending.type_callable(function)(lambda _: result)


_declare(load, lambda table, row: _lanes_of(table))
_declare(store, lambda table, row, lanes: types.void if lanes == _lanes_of(table) else None)
_declare(sqrt, lambda lanes: lanes)
_declare(maximum, _common)


def _row_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, values[0])
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, row, builder.extract_value(table.shape, 0))
    first = builder.gep(table.data, [builder.mul(row, row.type(WIDTH))])
    return builder.bitcast(first, context.get_value_type(_lanes_of(signature.args[0])).as_pointer())


@extending.lower_builtin(load, types.Array, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_row_pointer(context, builder, signature, values), align=4)


@extending.lower_builtin(store, types.Array, types.Integer, Lanes)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _row_pointer(context, builder, signature, values), align=4)
    return context.get_dummy_value()


@extending.lower_builtin(sqrt, Lanes)
def _sqrt(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, name = values[0].type, f"llvm.sqrt.v{WIDTH}f{signature.return_type.dtype.bitwidth}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name)
    return builder.call(function, values)


@extending.lower_builtin(maximum, Lanes, Lanes)
def _maximum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", *values), values[1], values[0])


def _broadcast(context: Any, builder: Any, value: Any, found: Any, kind: Lanes) -> Any:
    """Return lanes as they are, and a number in every lane."""
    if found == kind:
        return value
    number = context.cast(builder, value, found, kind.dtype)
    first = builder.insert_element(context.get_constant_null(kind), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _define_arithmetic(operation: Callable[..., Any], instruction: str) -> None:
    _declare(operation, _common)

    @extending.lower_builtin(operation, Lanes, Lanes)
    @extending.lower_builtin(operation, Lanes, types.Number)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        right = _broadcast(context, builder, values[1], signature.args[1], signature.return_type)
        return getattr(builder, instruction)(values[0], right, flags=("contract",))


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
