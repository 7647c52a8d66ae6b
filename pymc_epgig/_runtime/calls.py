"""Cheap calls between kernels: named tuples passed by reference, and functions called by address.

numba flattens a named tuple into one argument for each word, and optimises a callee again within
each of its callers. Both make a large program slow to compile. Here the types come from the
annotations: a bare ``ndarray`` is a contiguous vector of floats, and ``Annotated`` gives any other.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, get_args, get_origin

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

from pymc_epgig._runtime.jit import callback

Indices = Annotated[np.ndarray, types.int64[::1]]
Table = Annotated[np.ndarray, types.float64[:, ::1]]

_TYPES: dict[Any, Any] = {
    None: types.void,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    tuple[float, float]: types.UniTuple(types.float64, 2),
    np.ndarray: types.float64[::1],
    np.random.Generator: types.npy_rng,
}


def _type_of(annotation: Any) -> Any:
    return get_args(annotation)[1] if get_origin(annotation) is Annotated else _TYPES[annotation]


class _Reference(types.Type):
    """A pointer to a named tuple, which lives on the stack of the call from Python."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields, self.contents = fields, types.Tuple(list(fields.values()))
        super().__init__(name)


extending.register_model(_Reference)(extending.models.OpaqueModel)


def by_reference[T: type](cls: T) -> T:
    """Let kernels take a named tuple as one pointer. They can read its fields, but not make one."""
    fields = {name: _type_of(annotation) for name, annotation in cls.__annotations__.items()}
    _TYPES[cls] = reference = _Reference(f"{cls.__module__}.{cls.__name__}", fields)

    @extending.typeof_impl.register(cls)
    def check(instance: Any, _: Any) -> _Reference:
        # Unboxing converts a number, but would misread an array of another type.
        for (name, expected), value in zip(fields.items(), instance, strict=True):
            if not np.isscalar(value) and not isinstance(expected, types.UniTuple):
                found = numba.typeof(value)
                if found != expected:
                    raise TypeError(f"{cls.__name__}.{name} must be {expected}, not {found}.")
        return reference

    return cls


@extending.unbox(_Reference)
def _unbox(reference: _Reference, instance: Any, c: Any) -> Any:
    if c.context.enable_nrt:
        raise TypeError(f"Only a kernel without reference counts can take {reference}.")
    contents = c.unbox(reference.contents, instance)
    pointer = cgutils.alloca_once_value(c.builder, contents.value)
    pointer = c.builder.bitcast(pointer, c.context.get_value_type(reference))
    return extending.NativeValue(pointer, contents.is_error, contents.cleanup)


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return reference.fields.get(name)


@extending.lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    contents = builder.bitcast(pointer, context.get_value_type(reference.contents).as_pointer())
    field = cgutils.gep_inbounds(builder, contents, 0, list(reference.fields).index(name))
    # A tuple never changes. Told so, LLVM keeps the load out of loops that write to arrays.
    value = builder.load(field)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@cache
def _signature(function: Callable[..., Any]) -> Any:
    declared = inspect.signature(function)
    arguments = (_type_of(parameter.annotation) for parameter in declared.parameters.values())
    return _type_of(declared.return_annotation)(*arguments)


class Address(types.Integer):
    """The type of a field that holds the :func:`address_of` a function, for :func:`call`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(f"address of {function.__name__}", bitwidth=64, signed=True)
        self.signature = _signature(function)


extending.register_model(Address)(extending.models.IntegerModel)


def address_of(
    function: Callable[..., Any] | None, signature: Any = None, variant: Any = None
) -> Any:
    """Compile a function alone, as a cached C callback, and return its address in this process.

    The address of ``None`` is 0. Without a signature, the annotations give the types.
    """
    if function is None or numba.config.DISABLE_JIT:
        return function or 0
    return callback(function, signature or _signature(function), variant).address


def _emit_call(context: Any, builder: Any, result: Any, address: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(context.get_value_type(result), [value.type for value in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


def caller(result: Any, stated: tuple[Any, ...] | None = None) -> Any:
    """Return ``call(address, arguments)`` for an address that a kernel holds as a plain integer.

    If the arguments' types are ``stated``, numba refuses any that the callback would misread.
    Otherwise the callback must have been compiled for the very types that are passed.
    """
    if numba.config.DISABLE_JIT:
        return lambda function, arguments: function(*arguments)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, values[1])
        return _emit_call(context, builder, result, values[0], arguments)

    @extending.intrinsic
    def call(context: Any, address: Any, arguments: Any) -> Any:
        return result(types.intp, types.BaseTuple.from_types(stated or arguments.types)), generate

    return call


@extending.intrinsic
def _call(_: Any, address: Address, *given: Any) -> Any:
    result, arguments = address.signature.return_type, address.signature.args

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        with builder.if_then(cgutils.is_null(builder, values[0]), likely=False):
            context.call_conv.return_user_exc(builder, RuntimeError, (f"No {address} was given.",))
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), given, arguments, strict=True)
        passed = [context.cast(builder, value, found, needed) for value, found, needed in pairs]
        return _emit_call(context, builder, result, values[0], passed)

    return result(address, types.StarArgTuple.from_types(given)), generate


#: ``call(address, *arguments)``, for use in kernels. An exception cannot pass through it.
call: Any = (lambda function, *given: function(*given)) if numba.config.DISABLE_JIT else _call
