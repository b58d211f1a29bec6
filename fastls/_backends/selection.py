"""Backend selection: the `backend` keyword, `use_backend`, FASTLS_BACKEND and availability."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

from fastls._backends.base import Backend
from fastls._core.arrays import Array, is_on_gpu

BACKEND_NAMES = ("cuda", "numba", "numpy")

# In array elements, summed over a batch. From the `crossover` case of benchmarks/validate_gpu.py on an H100, where
# every timed method wins from 512², except the snake on a colour photo of twice that size.
MIN_HOST_SIZE_FOR_GPU = 1024 * 1024

_IMPORTING_PROCESS_ID = os.getpid()

_context_backend: ContextVar[str | None] = ContextVar("fastls_backend", default=None)


class BackendUnavailableError(ImportError, RuntimeError):
    """The requested backend cannot run on this machine. The message says what to install."""


@cache
def get_unavailable_reason(name: str) -> str | None:
    """Return the reason why backend `name` cannot run and what to install, or None if it can run."""
    if name == "numpy":
        return None
    try:
        module = import_module("cupy" if name == "cuda" else "numba")
    except ImportError as error:
        cause = " ".join(str(error).split())
        if name == "numba":
            return f"Numba cannot be imported ({cause}); install it with `pip install numba`"
        return (
            f"CuPy cannot be imported ({cause}); install the 'cuda13' or 'cuda12' extra of fastls-contours "
            '(`pip install ".[cuda13]"` in a clone)'
        )
    if name == "numba" and module.config.DISABLE_JIT:
        return "NUMBA_DISABLE_JIT is set, but its SIMD kernels must be compiled; unset it, or select the numpy backend"
    return _diagnose_gpu(module.cuda) if name == "cuda" else None


def _diagnose_gpu(cuda: Any) -> str | None:
    try:
        cuda.runtime.free(0)  # Unlike a device query, this needs a context, so it fails after a fork.
        capability = int(cuda.Device().compute_capability)
    except RuntimeError as error:
        return (
            f"CuPy finds no usable GPU ({error}); install or update the NVIDIA driver or, if this process was forked "
            "after its parent used CUDA, use the 'spawn' start method"
        )
    try:
        min_capability = min(cuda.nvrtc.getSupportedArchs())
    except (OSError, RuntimeError) as error:
        return f"CuPy cannot load NVRTC ({error}); install the 'cuda13' or 'cuda12' extra of fastls-contours"
    if capability < min_capability:
        return (
            f"the GPU has compute capability {capability / 10}, but this CUDA toolkit needs {min_capability / 10} or "
            "later; the 'cuda12' extra of fastls-contours supports 5.0 and later"
        )
    return None


if hasattr(os, "register_at_fork"):
    # CUDA does not survive a fork, so the child must probe again.
    os.register_at_fork(after_in_child=get_unavailable_reason.cache_clear)


def _validate_name(name: str, source: str) -> str:
    if name != "auto" and name not in BACKEND_NAMES:
        raise ValueError(f"{source} must be 'auto', 'cuda', 'numba' or 'numpy', not {name!r}")
    return name


def _require_backend(name: str) -> Backend:
    if reason := get_unavailable_reason(name):
        raise BackendUnavailableError(f"the {name} backend is not available: {reason}")
    return Backend(name)


def select_backend(name: str | None, *arrays: Array) -> Backend:
    """Resolve a `backend` keyword: the keyword, then `use_backend`, then FASTLS_BACKEND, then the input.

    `arrays` are all the images of a call, so that a batch counts as one large input.
    """
    name = _validate_name(name or "auto", "backend")
    if name == "auto":
        name = _context_backend.get() or _validate_name(os.environ.get("FASTLS_BACKEND") or "auto", "FASTLS_BACKEND")
    if name != "auto":
        return _require_backend(name)
    if any(map(is_on_gpu, arrays)):
        return _require_backend("cuda")
    is_large = sum(math.prod(getattr(array, "shape", ())) for array in arrays) >= MIN_HOST_SIZE_FOR_GPU
    # In a forked child CUDA either fails or costs every worker a context of its own.
    is_forked_child = os.getpid() != _IMPORTING_PROCESS_ID
    return _require_backend(
        "cuda" if is_large and not is_forked_child and not get_unavailable_reason("cuda") else "numba"
    )


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Make `name` the backend of every call in a `with` block that does not name one.

    Parameters
    ----------
    name : {"auto", "cuda", "numba", "numpy"}
        It applies to this thread or task alone, and overrides the FASTLS_BACKEND variable.

    Raises
    ------
    BackendUnavailableError
        If the backend cannot run on this machine.

    Examples
    --------
    >>> import numpy as np, fastls
    >>> with fastls.use_backend("numpy"):
    ...     result = fastls.chan_vese(np.pad(np.ones((30, 30)), 15))
    """
    if _validate_name(name, "backend") != "auto":
        _require_backend(name)
    token = _context_backend.set(name)
    try:
        yield
    finally:
        _context_backend.reset(token)
