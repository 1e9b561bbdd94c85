"""Hash a user's functions, so that a run is resumed or reused only with the functions that trained it.

A hash covers a function's bytecode and the values that it reads: defaults, closure, globals and attributes. It does
not depend on comments, line numbers, file names or memory addresses, so it is the same in a new process.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import os
import sysconfig
import types
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeGuard

import keras
import numpy as np

from randla_ssl.filesystem import compute_fingerprint

SCALAR_TYPES = (types.NoneType, bool, int, float, complex, str, bytes, range, PurePath, Enum, np.generic, np.dtype)
LIBRARY_DIRECTORIES = tuple(
    f"{directory}{os.sep}"
    for directory in (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), PurePath(__file__).parents[1])
)

# By ID, each object and its description. Holding the object prevents the reuse of its ID.
type _Visited = dict[int, tuple[object, str]]


def identify_function(function: object) -> str:
    """Return the name of a callable, followed by a hash of its code and the values that it reads."""
    return f"{getattr(function, '__name__', type(function).__name__)} {_describe(function, {})}"


def identify_callback(callback: keras.callbacks.Callback) -> str:
    """Return a callback's class name, followed by a hash of its code and of its scalar constructor arguments.

    Its other attributes are omitted, because they hold state that changes during training.
    """
    attributes = vars(callback)
    arguments = {name: attributes.get(name) for name in inspect.signature(type(callback)).parameters}
    scalars = {name: repr(value) for name, value in arguments.items() if isinstance(value, SCALAR_TYPES)}
    functions = [*filter(_is_user_function, attributes.values()), *_iterate_methods(type(callback))]
    description = [scalars, [_describe_code(function.__code__) for function in functions]]
    return f"{type(callback).__name__} {compute_fingerprint(description)}"


def _describe(value: object, visited: _Visited) -> str:
    """Return text that depends on the content of `value`. Each object is read once, and is then in `visited`."""
    if isinstance(value, SCALAR_TYPES):
        return repr(value)
    if id(value) not in visited:
        visited[id(value)] = (value, "cycle")
        visited[id(value)] = (value, compute_fingerprint(_describe_content(value, visited)))
    return visited[id(value)][1]


def _describe_content(value: Any, visited: _Visited) -> Any:
    def describe_items(*items: object) -> list[str]:
        return [_describe(item, visited) for item in items]

    match value:
        case types.CodeType():
            return _describe_code(value)
        case types.ModuleType() | types.BuiltinFunctionType() | np.ufunc():
            return value.__name__
        case Mapping():
            return sorted(describe_items(*value.items()))
        case set() | frozenset():
            return sorted(describe_items(*value))
        case Sequence():
            return describe_items(*value)
        case functools.partial():
            return describe_items(value.func, value.args, value.keywords)
        case types.MethodType():
            return describe_items(value.__func__, value.__self__)
        case types.FunctionType():
            return describe_items(value.__code__, value.__defaults__, value.__kwdefaults__, _read_variables(value))
        case type():
            return describe_items(value.__qualname__, _list_class_members(value))
        case keras.Layer():
            return describe_items(type(value), value.get_weights())
        case _ if hasattr(value, "__wrapped__"):
            return describe_items(value.__wrapped__)
        case _ if hasattr(value, "__array__"):
            array = np.asarray(value)
            content = describe_items(array.tolist()) if array.dtype.hasobject else _hash_array(array)
            return [array.shape, str(array.dtype), content]
        case _:
            return describe_items(type(value), _read_attributes(value))


def _hash_array(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def _describe_code(code: types.CodeType) -> list[Any]:
    return [code.co_code.hex(), code.co_names, _describe(code.co_consts, {})]


def _is_user_function(value: object) -> TypeGuard[types.FunctionType]:
    """Return whether `value` is a Python function that is not part of an installed library."""
    return inspect.isfunction(value) and not value.__code__.co_filename.startswith((*LIBRARY_DIRECTORIES, "<frozen "))


def _iterate_methods(cls: type) -> Iterator[types.FunctionType]:
    """Yield the methods of `cls` and its base classes that are not part of an installed library."""
    for _, member in inspect.getmembers_static(cls):
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if _is_user_function(function):
            yield function


def _list_class_members(cls: type) -> list[object]:
    """Return the user's methods of `cls` and, if there are any, its public scalar attributes."""
    methods = list(_iterate_methods(cls))
    members = inspect.getmembers_static(cls) if methods else []
    scalars = {name: value for name, value in members if isinstance(value, SCALAR_TYPES) and not name.startswith("_")}
    return [methods, scalars]


def _iterate_global_names(code: types.CodeType) -> Iterator[str]:
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_global_names(constant)


def _read_variables(function: types.FunctionType) -> dict[str, object]:
    """Return the closure of `function` and, unless it is part of an installed library, the globals that it names."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    variables = {}
    for name, cell in cells:
        # A cell is empty until its variable is assigned.
        with contextlib.suppress(ValueError):
            variables[name] = cell.cell_contents
    if not _is_user_function(function):
        return variables
    global_names = function.__globals__.keys() & set(_iterate_global_names(function.__code__))
    return {name: function.__globals__[name] for name in sorted(global_names)} | variables


def _read_attributes(instance: object) -> dict[str, object]:
    """Return the attributes of `instance`. A library's object, such as a logger, contributes only plain values."""
    attributes = dict(getattr(instance, "__dict__", {}))
    if isinstance(instance, keras.losses.Loss):
        # Keras numbers the default names in the order of construction.
        del attributes["name"]
    if any(_iterate_methods(type(instance))):
        return attributes
    return {name: value for name, value in attributes.items() if _is_plain_value(value)}


def _is_plain_value(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain_value, value.values() if isinstance(value, dict) else value))
    return isinstance(value, (*SCALAR_TYPES, np.ndarray, types.FunctionType, keras.Layer))
