"""Loops over arrays, which Numba compiles. A kernel's annotations are its one signature.

Loading Numba takes a second, and compiling all kernels after an install takes twenty. So a kernel runs as plain Python
until it has been given enough work, with the same results, and a command on a few records waits for neither.

Numba's cache sees only changes to a kernel's own file, so a kernel uses no function or constant of another. Nor does it
use `:=`, which Numba fails on, or arithmetic on a float32, which NumPy and Numba round differently. An int16
is widened before it meets a loop's counter, since NumPy would narrow the counter.
"""

import functools
import random
import typing
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Array = TypeVar("Array")

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Shorts = NDArray[np.int16]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Singles = NDArray[np.float32]
Floats = NDArray[np.float64]
Out = Annotated[Array, "is written to"]
Table = Annotated[Array, "has two dimensions"]

INTERPRETED_ELEMENTS = 100_000  # for each kernel: a few tenths of a second


class Kernel:
    """It takes contiguous arrays and checks every index. Once it is compiled, it lets go of the GIL."""

    def __init__(self, loop: Callable[..., Any]) -> None:
        self.loop, self.run, self._elements = loop, self._run_while_cheap, 0

    def load(self) -> None:
        if self.run == self._run_while_cheap:
            self.run = _compiled(self.loop)

    def interpret(self, *arguments: Any) -> Any:
        with np.errstate(all="ignore"):  # hashes overflow
            result = self.loop(*arguments)
        return tuple(map(_plain, result)) if isinstance(result, tuple) else _plain(result)

    def _run_while_cheap(self, *arguments: Any) -> Any:
        self._elements += sum(map(np.size, arguments))
        if self._elements <= INTERPRETED_ELEMENTS:
            return self.interpret(*arguments)
        self.load()
        return self.run(*arguments)


KERNELS: list[Kernel] = []


def kernel(loop: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    KERNELS.append(own := Kernel(loop))
    return typing.cast(Callable[Parameters, Result], functools.wraps(loop)(lambda *given: own.run(*given)))


def load_kernels() -> None:
    """All that have been imported, so that no search of a server waits for one."""
    for own in random.sample(KERNELS, len(KERNELS)):  # processes that start together then share the compiling
        own.load()


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _compiled(loop: Callable[..., Any]) -> Any:
    import numba

    def numba_type(annotation: Any) -> Any:
        array, *marks = typing.get_args(annotation) if hasattr(annotation, "__metadata__") else [annotation]
        if array in (bool, int, float):
            return numba.typeof(array())
        (element,) = typing.get_args(typing.get_args(array)[1])
        is_table, is_out = (typing.get_args(mark)[1] in marks for mark in (Table, Out))
        return numba.types.Array(numba.from_dtype(element), 1 + is_table, "C", readonly=not is_out)

    hints = typing.get_type_hints(loop, include_extras=True)
    signature = tuple(numba_type(hint) for name, hint in hints.items() if name != "return")
    compiler = functools.partial(numba.njit, signature, nogil=True, boundscheck=True, error_model="numpy")
    try:
        return compiler(cache=True)(loop)
    except (RuntimeError, OSError):  # no folder takes the cache, as in a read-only container
        return compiler()(loop)
