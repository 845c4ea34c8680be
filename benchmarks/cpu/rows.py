"""The workloads. Images have a batch of one, and matmul shapes are M x N x K."""

import math
import random
from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Row:
    """One computation, and the ratio to the fastest peer that we aim for."""

    name: str
    operation: str
    inputs: tuple[Shape, ...]
    output: Shape
    target: float
    rival: str  # the peer that is usually fastest, which --quick runs alone
    flops: float = 0  # where multiplying and adding sets the limit
    layout: str = "NCHW"
    stride: int = 1  # of a correlation: between displacements
    padding: int = 0  # of a correlation: also the largest displacement
    folder: str = ""  # of a model's weights


def matmul(m: int, n: int, k: int, target: float = 0.97, rival: str = "OpenBLAS") -> Row:
    name = f"matmul {m}^3" if m == n == k else f"matmul {m}x{n}x{k}"
    return Row(name, "matmul", ((m, k), (k, n)), (m, n), target, rival, 2 * m * n * k)


def dense(m: int, n: int, k: int) -> Row:
    name = f"matmul, bias, ReLU {m}x{n}x{k}"
    return Row(name, "dense", ((m, k), (k, n), (n,)), (m, n), 1.0, "OpenBLAS", 2 * m * n * k)


def conv(name: str, side: int, channels: int, weights: Shape, target: float,
         rival: str = "oneDNN", stride: int = 1) -> Row:
    """The weights are [KH, KW, C / groups, O]. Peers may pack them ahead of time."""
    out = side // stride
    return Row(name, "conv", ((1, side, side, channels), weights), (1, out, out, weights[3]),
               target, rival, 2 * out * out * math.prod(weights), "NHWC", stride, weights[0] // 2)


def correlation(name: str, image: Shape, reach: int, stride: int, target: float, rival: str) -> Row:
    output = (1, (2 * reach // stride + 1) ** 2, *image[2:])
    return Row(f"correlation {name}", "correlation", (image, image), output, target, rival,
               2 * image[1] * math.prod(output), "NCHW", stride, reach)


def resize(method: str, layout: str, target: float, rival: str) -> Row:
    def image(side: int) -> Shape:
        return (1, 64, side, side) if layout == "NCHW" else (1, side, side, 64)

    return Row(f"resize {method} {layout}", method, (image(128),), image(256), target, rival,
               layout=layout)


WIDE = (4096, 1024)
SQUARE = (4096, 4096)
ROWS = [
    matmul(1024, 1024, 1024),
    matmul(1027, 1027, 1027),
    matmul(2048, 2048, 2048),
    matmul(128, 3072, 768),
    matmul(64, 64, 64, rival="oneDNN"),
    matmul(1, 4096, 4096, 0.95),
    dense(512, 3072, 768),
    conv("conv 3x3 64ch 56x56", 56, 64, (3, 3, 64, 64), 0.9),
    conv("conv 3x3 256ch 14x14", 14, 256, (3, 3, 256, 256), 0.9),
    conv("conv 1x1 256 to 64 56x56", 56, 256, (1, 1, 256, 64), 0.9),
    conv("conv 7x7 stride 2 224x224", 224, 3, (7, 7, 3, 64), 0.95, "PyTorch", 2),
    conv("depthwise 3x3 32ch 112x112", 112, 32, (3, 3, 1, 32), 1.0),
    correlation("FlowNetC", (1, 256, 48, 64), 20, 2, 1.15, "Halide"),
    correlation("PWC-Net", (1, 64, 96, 128), 4, 1, 1.0, "Halide rows"),
    resize("nearest", "NCHW", 1.0, "ORT"),
    resize("nearest", "NHWC", 1.0, "PyTorch"),
    resize("linear", "NCHW", 5, "ORT"),
    resize("linear", "NHWC", 0.95, "oneDNN"),
    resize("cubic", "NCHW", 12, "PyTorch"),
    resize("cubic", "NHWC", 6, "ORT"),
    Row("resize 1080p to 224x224", "linear", ((1, 3, 1080, 1920),), (1, 3, 224, 224), 1.0, "ORT"),
    Row("avg_pool 3x3 stride 2", "avg_pool", ((1, 112, 112, 64),), (1, 56, 56, 64), 0.95, "oneDNN",
        layout="NHWC", stride=2, padding=1),
    Row("softmax", "softmax", (WIDE,), WIDE, 1.2, "ORT"),
    Row("layer norm", "layer_norm", (WIDE, (1024,), (1024,)), WIDE, 1.05, "oneDNN"),
    Row("GELU", "gelu", ((1 << 22,),), (1 << 22,), 1.0, "oneDNN"),
    Row("row sum", "row_sum", (SQUARE,), (4096,), 1.2, "PyTorch"),
    Row("column sum", "column_sum", (SQUARE,), (4096,), 1.2, "NumPy"),
    Row("full sum", "full_sum", (SQUARE,), (), 1.2, "PyTorch"),
    Row("row argmax", "argmax", (SQUARE,), (4096,), 1.5, "NumPy"),
]

# So small that its time is the cost of a call.
TINY_ADD = Row("add 16", "add", ((16,), (16,)), (16,), 1.0, "Halide")


def named(*names: str) -> list[Row]:
    return [next(row for row in ROWS if row.name == name) for name in names]


def random_matmuls(seed: int) -> list[Row]:
    draw = random.Random(seed).randint
    return [matmul(draw(48, 3000), draw(48, 3000), draw(48, 3000), 0.85) for _ in range(10)]
