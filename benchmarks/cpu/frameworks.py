"""The peers that are called from Python. Each is imported only when it is asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np
from rows import Row
from sides import Data, Side, python_side

AXES = {"row_sum": (1,), "column_sum": (0,), "full_sum": (0, 1)}


def numpy_side(data: Data, threads: int) -> Side | None:
    x, out, operation = data.inputs[0], data.outputs[0], data.row.operation
    calls: dict[str, Callable[[], Any]] = {
        **dict.fromkeys(AXES, lambda: np.sum(x, axis=AXES[operation], out=out)),
        "argmax": lambda: np.argmax(x, axis=1, out=out),
    }
    if operation not in calls:
        return None
    return python_side("NumPy", np.__version__, calls[operation], lambda _: [out])


def torch_call(row: Row, x: list[Any], out: Any) -> Callable[[], Any]:
    """Images are NCHW here, whatever their strides. It writes to `out` where PyTorch can."""
    import torch
    import torch.nn.functional as F

    def correlation() -> Any:
        height, width = x[0].shape[2:]
        padded = F.pad(x[1], (row.padding,) * 4)
        shifts = range(0, 2 * row.padding + 1, row.stride)
        return torch.stack([(x[0] * padded[:, :, i : i + height, j : j + width]).mean(1)
                            for i in shifts for j in shifts], 1)

    size = row.output[1:3] if row.layout == "NHWC" else row.output[2:]
    mode = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
    calls: dict[str, Callable[[], Any]] = {
        **dict.fromkeys(mode, lambda: F.interpolate(x[0], size, mode=mode[row.operation])),
        **dict.fromkeys(AXES, lambda: torch.sum(x[0], AXES[row.operation], out=out)),
        "matmul": lambda: torch.mm(x[0], x[1], out=out),
        "dense": lambda: torch.addmm(x[2], x[0], x[1], out=out).relu_(),
        "conv": lambda: F.conv2d(x[0], x[1], None, row.stride, row.padding,
                                 groups=x[0].shape[1] // x[1].shape[1]),
        "correlation": correlation,
        "avg_pool": lambda: F.avg_pool2d(x[0], 3, row.stride, row.padding),
        "softmax": lambda: torch.softmax(x[0], 1, out=out),
        "layer_norm": lambda: F.layer_norm(x[0], x[1].shape, x[1], x[2]),
        "gelu": lambda: F.gelu(x[0]),
        "argmax": lambda: torch.argmax(x[0], 1, out=out),
    }
    return calls[row.operation]


def torch_side(data: Data, threads: int) -> Side | None:
    import torch

    torch.set_num_threads(threads)
    row = data.row
    x = [torch.from_numpy(array) for array in data.inputs]
    # For each input, the order of its dimensions as PyTorch names them.
    orders = [(0, 3, 1, 2) if row.layout == "NHWC" else tuple(range(a.ndim)) for a in x]
    if row.operation == "conv":
        orders[1] = (3, 2, 0, 1)
    x = [tensor.permute(order) for tensor, order in zip(x, orders)]
    if row.operation == "conv":
        x[1] = x[1].contiguous(memory_format=torch.channels_last)

    def stored(tensor: Any, order: tuple[int, ...]) -> Any:
        return tensor.permute(*np.argsort(order).tolist()).numpy()

    if data.backward:
        leaves = [tensor.requires_grad_() for tensor in x[:-1]]
        y = torch_call(row, leaves, None)()
        return python_side("PyTorch", torch.__version__,
                           lambda: torch.autograd.grad(y, leaves, x[-1], retain_graph=True),
                           lambda gradients: list(map(stored, gradients, orders)))
    return python_side("PyTorch", torch.__version__,
                       torch_call(row, x, torch.from_numpy(data.outputs[0])),
                       lambda y: [stored(y, orders[0]) if y.ndim == 4 else y.numpy()])


def onnx_node(row: Row) -> tuple[str, list[str], dict[str, Any]] | None:
    """The operator, its inputs after the row's own, and its attributes."""
    sizes = ["", "", "sizes"]
    # When doubling, this picks the same pixels as half_pixel, and has a faster path.
    doubling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    nodes: dict[str, tuple[str, list[str], dict[str, Any]]] = {
        "matmul": ("MatMul", [], {}),
        "nearest": ("Resize", sizes, {"mode": "nearest", **doubling}),
        "linear": ("Resize", sizes, {"mode": "linear"}),
        "cubic": ("Resize", sizes, {"mode": "cubic"}),
        "softmax": ("Softmax", [], {}),
        "layer_norm": ("LayerNormalization", [], {}),
        "gelu": ("Gelu", [], {}),
        "argmax": ("ArgMax", [], {"axis": 1, "keepdims": 0}),
        **dict.fromkeys(AXES, ("ReduceSum", ["axes"], {"keepdims": 0})),
    }
    return nodes.get(row.operation)


def ort_side(data: Data, threads: int) -> Side | None:
    import onnxruntime as ort
    from onnx import helper, numpy_helper

    node = onnx_node(data.row)
    if node is None:
        return None
    operator, more_inputs, attributes = node
    out = data.outputs[0]
    inputs = {f"x{i}": array for i, array in enumerate(data.inputs)}
    constants = {"sizes": out.shape, "axes": AXES.get(data.row.operation)}

    def describe(name: str, array: Any) -> Any:
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, dtype, array.shape)

    graph = helper.make_graph(
        [helper.make_node(operator, [*inputs, *more_inputs], ["y"], **attributes)], "row",
        [describe(*item) for item in inputs.items()], [describe("y", out)],
        [numpy_helper.from_array(np.array(constants[name]), name) for name in more_inputs if name])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    return python_side("ORT", ort.__version__, lambda: session.run_with_iobinding(binding),
                       lambda _: [out])
