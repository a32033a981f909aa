"""Compiles the loops that NumPy cannot run fast, with Numba.

A kernel is compiled on its first use and then cached beside its source, or in the user's cache if that is read-only.
Each new combination of argument types compiles it again, so callers pass contiguous arrays of one type. Indices are not
checked, and a division by zero gives infinity or NaN, as in NumPy.

Numba is imported only when a kernel is first called, as Slicer must open the panel before anything is installed.
"""

import hashlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from PartVesselGen.Logic.runtime.version import VERSION

Function = TypeVar("Function", bound=Callable[..., Any])

_unregistered: list[Callable[..., Any]] = []


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return _compiled_on_first_call(function, fastmath=False)


def vectorised_kernel(function: Function) -> Function:
    """Compile a function whose arithmetic may be reordered for SIMD instructions. It must meet no NaN or infinity."""
    return _compiled_on_first_call(function, fastmath=True)


def subroutine(function: Function) -> Function:
    """Let kernels call a function, which is compiled and cached as a part of them."""
    _unregistered.append(function)
    return function


@cache
def _sources_digest() -> str:
    """Hash the release and every file with compiled code.

    Numba notices only a change to a kernel's own file. After an update it would run another file's old subroutine, or
    fail to load a record that has moved.
    """
    digest = hashlib.sha256(VERSION.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"runtime.compiled import" in source:
            digest.update(source)
    return digest.hexdigest()[:8]


def _compiled_on_first_call(function: Function, fastmath: bool) -> Function:
    @cache
    def compiled() -> Any:
        from numba import njit
        from numba.extending import register_jitable

        while _unregistered:
            register_jitable(error_model="numpy", forceinline=True)(_unregistered.pop())
        function.__qualname__ += f"_{_sources_digest()}"  # Numba names the cache's files after this.
        return njit(function, cache=True, nogil=True, error_model="numpy", fastmath=fastmath)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    return cast(Function, call)
