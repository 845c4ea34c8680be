"""Calls an exported kernel on NumPy arrays and PyTorch tensors. Usage: call_softmax.py FILE.so"""

import ctypes
import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np

# In the order of the header's constants.
DTYPES = [
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64"),
]


class TenterArray(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("device", ctypes.c_int32),
    )


class TenterCall(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_int32),
        ("threads", ctypes.c_int32),
        ("gpu", ctypes.c_int32),
        ("stream", ctypes.c_void_p),
        ("message", ctypes.c_char * 512),
    )


def describe(array: Any) -> TenterArray:
    """A NumPy array or a PyTorch tensor, with no copy."""
    if hasattr(array, "data_ptr"):
        data, strides, on_gpu = array.data_ptr(), array.stride(), array.is_cuda
    else:
        data, on_gpu = array.ctypes.data, False
        strides = [step // array.itemsize for step in array.strides]
    name = str(array.dtype).removeprefix("torch.")
    dtype = DTYPES.index(name) if name in DTYPES else -1
    extents = ctypes.c_int64 * array.ndim
    return TenterArray(data, dtype, array.ndim, extents(*array.shape), extents(*strides), on_gpu)


def call(kernel: Any, *arrays: Any) -> None:
    """Runs a kernel, or raises its message."""
    described = [describe(array) for array in arrays]
    options = TenterCall(version=1)
    if kernel((TenterArray * len(arrays))(*described), len(arrays), ctypes.byref(options)) != 0:
        raise ValueError(options.message.decode(errors="replace"))


def on_numpy(softmax: Any) -> None:
    x = np.random.default_rng(0).standard_normal((5, 1003), dtype=np.float32)
    y = np.empty_like(x)
    call(softmax, x, y)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    try:
        call(softmax, x.T, y.T)
    except ValueError as error:
        print(f"A transposed view is refused: {error}")


def on_torch(softmax: Any) -> None:
    import torch

    x = torch.randn(7, 129)
    y = torch.empty_like(x)
    call(softmax, x, y)
    torch.testing.assert_close(y, x.softmax(1))


def main() -> None:
    softmax = ctypes.CDLL(str(Path(sys.argv[1]).resolve())).tenter_softmax
    on_numpy(softmax)
    print("The kernel agrees with NumPy.")
    if importlib.util.find_spec("torch") is None:
        print("Skipped PyTorch, which is not installed.")
    else:
        on_torch(softmax)
        print("The kernel agrees with PyTorch.")


if __name__ == "__main__":
    main()
