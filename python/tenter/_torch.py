"""Running kernels on PyTorch's tensors."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from tenter import _core as te

DTYPES = {
    getattr(torch, dtype.long_name): dtype for dtype in vars(te).values() if type(dtype) is te.DType
}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}
# A subclass may have no memory of its own.
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def array_of(tensor: Any) -> te.Array:
    """The tensor's elements, with no copy. Use it within `working_on`, while the tensor lives."""
    if not (isinstance(tensor, torch.Tensor) and tensor.is_cuda and tensor.dtype in DTYPES):
        return te.from_dlpack(tensor)
    # PyTorch reuses memory in the order of its stream, so nothing need wait for a kernel.
    return te._view_on_gpu(
        tensor.data_ptr(), tensor.shape, DTYPES[tensor.dtype], tensor.stride(), tensor.device.index
    )


def working_on(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Makes kernels run on `device`, and on PyTorch's current stream there."""
    return on_current_stream(device) if device.type == "cuda" else contextlib.nullcontext()


@contextlib.contextmanager
def on_current_stream(gpu: torch.device) -> Iterator[None]:
    """`working_on` for a GPU."""
    device, stream = te.cuda.device(), te.cuda.stream()
    te.cuda.set_device(gpu.index)
    te.cuda.set_stream(torch.cuda.current_stream(gpu).cuda_stream)
    try:
        yield
    finally:
        te.cuda.set_device(device)
        te.cuda.set_stream(stream)
