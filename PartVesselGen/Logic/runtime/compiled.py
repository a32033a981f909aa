"""Compiles the loops that NumPy cannot run fast, with Numba.

A kernel is compiled on its first use and then cached beside its source, or in the user's cache if that is read-only.
Each new combination of argument types compiles it again, so callers pass contiguous arrays of one type. Indices are not
checked, and a division by zero gives infinity or NaN, as in NumPy.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return cast(Function, njit(function, cache=True, nogil=True, error_model="numpy"))


def vectorised_kernel(function: Function) -> Function:
    """Compile a function whose arithmetic may be reordered for SIMD instructions. It must meet no NaN or infinity."""
    return cast(Function, njit(function, cache=True, nogil=True, error_model="numpy", fastmath=True))


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and that is cached as a part of them."""
    return cast(Function, njit(function, error_model="numpy", no_cpython_wrapper=True, forceinline=True))
