"""Times a call from Python of a kernel that does almost nothing, on each library's arrays."""

import timeit
from typing import Any

import numpy as np
import tenter as te
import torch


def microseconds(function: Any, *arrays: Any) -> float:
    """The least time of a call."""
    return min(timeit.repeat(lambda: function(*arrays), number=1000, repeat=200)) * 1e3


def main() -> None:
    a, b = te.placeholder((16,)), te.placeholder((16,))
    kernel, add = te.auto_build([a, b], a + b), te.jit(lambda x, y: x + y)
    for library, make in (
        ("NumPy", lambda: np.ones(16, "float32")),
        ("PyTorch", lambda: torch.ones(16)),
    ):
        x, y, z = make(), make(), make()
        print(
            f"{library}: a kernel {microseconds(kernel, x, y, z):.2f} us, "
            f"jit {microseconds(add, x, y):.2f} us"
        )


if __name__ == "__main__":
    main()
