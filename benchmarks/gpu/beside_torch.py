"""Times the GPU workloads beside PyTorch, on the same tensors, after comparing their outputs.

Usage: beside_torch.py LIBRARY [WORD], to run the workloads whose names have WORD.
"""

import ctypes
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i64": torch.int64}
ROUNDS, CALLS = 5, 10


def resize(mode: str, channels_last: bool, image: Tensor) -> Tensor:
    image = image.permute(0, 3, 1, 2) if channels_last else image
    result = functional.interpolate(image, (256, 256), mode=mode)
    return result.permute(0, 2, 3, 1) if channels_last else result


@torch.compile(dynamic=False)
def correlation(a: Tensor, b: Tensor, reach: int, stride: int) -> Tensor:
    """The mean of shifted products. The shifts are a view, so this compiles to one reduction."""
    height, width = a.shape[2:]
    shifted = functional.pad(b, [reach] * 4).unfold(2, height, stride).unfold(3, width, stride)
    return (a[:, :, None, None] * shifted).mean(1).flatten(1, 2)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b if a.dtype == torch.float32 else torch.mm(a, b, out_dtype=torch.float32)


PEERS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "gelu": functional.gelu,
    "transpose": lambda x: x.T.contiguous(),
    "row sum": lambda x: x.sum(1),
    "column sum": lambda x: x.sum(0),
    "full sum": torch.sum,
    "row argmax": lambda x: x.argmax(1),
    "softmax": lambda x: x.softmax(-1),
    "layer norm": lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta),
    **{
        f"resize {method} {layout}": partial(resize, mode, layout == "NHWC")
        for method, mode in [("nearest", "nearest"), ("linear", "bilinear"), ("cubic", "bicubic")]
        for layout in ["NCHW", "NHWC"]
    },
    "avg_pool": lambda x: functional.avg_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1),
    "correlation FlowNetC": partial(correlation, reach=20, stride=2),
    "correlation PWC-Net": partial(correlation, reach=4, stride=1),
    "matmul": matmul,
    "dense": lambda a, b, bias: functional.gelu(matmul(a, b) + bias),
}


def milliseconds(call: Callable[[], object]) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()  # keeps the GPU busy while the first timed call is launched
    start.record()
    for _ in range(CALLS):
        call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / CALLS


def measure(library: ctypes.CDLL, index: int, workload: dict[str, Any]) -> bool:
    """Prints a workload's row, and returns whether it was right."""
    name = workload["name"]
    if workload["needs_hopper"] and torch.cuda.get_device_capability() != (9, 0):
        print(f"{name:22} skipped: it needs sm_90")
        return True
    *inputs, output = tensors = [
        (torch.rand(argument["shape"], device="cuda") * 2 - 0.9).to(DTYPES[argument["dtype"]])
        for argument in workload["arguments"]
    ]
    addresses = (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
    ours = partial(library.run_workload, ctypes.c_size_t(index), addresses)
    peer = partial(next(f for word, f in PEERS.items() if name.startswith(word)), *inputs)

    want = peer()
    error = float((output - want).abs().max() / want.abs().max()) if ours() else float("nan")
    if not error < 1e-4:
        print(f"{name:22} WRONG: off by {error:.1e} of the largest value")
        return False
    rounds = [(milliseconds(ours), milliseconds(peer)) for _ in range(ROUNDS)]
    our_time, peer_time = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{name:22} {our_time:9.3f} {peer_time:11.3f} {peer_time / our_time:6.2f}")
    return True


def main(path: str, word: str = "") -> int:
    library = ctypes.CDLL(path)
    library.describe_workloads.restype = ctypes.c_char_p
    library.run_workload.restype = ctypes.c_bool
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'workload':22} {'Tenter ms':>9} {'PyTorch ms':>11} {'ratio':>6}")
    workloads = enumerate(json.loads(library.describe_workloads()))
    right = [measure(library, i, workload) for i, workload in workloads if word in workload["name"]]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
