"""The benchmark's models: their arrays, and the sides of PyTorch and ONNX Runtime."""

import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import snapshot_download
from onnxruntime.transformers.optimizer import optimize_model
from rows import Row
from safetensors.torch import load_file
from sides import Data, Side, allocate, python_side

REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet": "timm/resnet18.a1_in1k",
    "gpt2": "distilbert/distilgpt2",
}
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def folder_of(model: str) -> str:
    files = ["model.safetensors", "config.json"]
    return snapshot_download(REPOSITORIES[model], allow_patterns=files)


def copied(tensor: Any) -> Any:
    values = tensor.detach().numpy()
    array = allocate(values.shape, values.dtype)
    array[...] = values
    return array


class Traced(torch.nn.Module):  # type: ignore[misc]
    """A function of tensors that uses a module's weights, as the ONNX exporter wants it."""

    def __init__(self, function: Callable[..., Any], module: Any) -> None:
        super().__init__()
        self.function, self.module = function, module

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


class ModelData(Data):
    """A model's arrays as Tenter takes them, and its peers. The first peer is the reference."""

    bytes_read = 0  # by a call, where that sets the limit

    def __init__(self, model: str, inputs: list[Any], peers: list[Side]) -> None:
        self.row = Row(model, "model", (), (), 0, "", layout=model, folder=folder_of(model))
        self.inputs, self.peers = [copied(tensor) for tensor in inputs], peers
        self.outputs = [allocate(y.shape) for y in peers[0].results()]


def eager_side(name: str, function: Callable[..., Any], inputs: list[Any]) -> Side:
    call = torch.inference_mode()(lambda: function(*inputs))
    return python_side(name, torch.__version__, call, lambda y: [y.numpy()])


def ort_sides(module: Traced, inputs: list[Any], threads: int, kind: str = "") -> list[Side]:
    """As exported, and for a transformer of some `kind`, also with its attention fused."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    feed = {f"x{place}": tensor.numpy() for place, tensor in enumerate(inputs)}

    def side(name: str, path: str) -> Side:
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        return python_side(name, ort.__version__, lambda: session.run(None, feed), list)

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = f"{folder}/model.onnx"
        torch.onnx.export(module.eval(), tuple(inputs), path, input_names=list(feed), dynamo=False)
        sides = [side("ORT", path)]
        if kind:
            optimize_model(path, kind, opt_level=0).save_model_to_file(path)
            sides.append(side("ORT fused", path))
        return sides


def bert() -> Any:
    return transformers.BertModel.from_pretrained(folder_of("minilm"), add_pooling_layer=False)


def minilm(tokens: int, threads: int) -> ModelData:
    model = bert()
    ids = torch.randint(model.config.vocab_size, (tokens,))
    encode = Traced(lambda ids: model(ids[None])[0][0], model)
    return ModelData("minilm", [ids], [eager_side("PyTorch", encode, [ids]),
                                       *ort_sides(encode, [ids], threads, "bert")])


def minilm_backward(tokens: int, threads: int) -> ModelData:
    """With no dropout. The gradients are those of all weights, in the order of their names."""
    model = bert()
    ids = torch.randint(model.config.vocab_size, (tokens,))
    head = torch.randn(tokens, model.config.hidden_size)
    weights = [weight for _, weight in sorted(model.named_parameters())]

    def both_ways() -> list[Any]:
        state = model(ids[None])[0][0]
        return [state, *torch.autograd.grad(state, weights, head)]

    side = python_side("PyTorch", torch.__version__, both_ways,
                       lambda results: [y.detach().numpy() for y in results])
    data = ModelData("minilm", [ids, head, *weights], [side])
    data.smallest_scale = 1  # a bias of the keys has no gradient but rounding errors
    return data


def resnet(side: int, threads: int) -> ModelData:
    weights = load_file(f"{folder_of('resnet')}/model.safetensors")

    def conv(x: Any, name: str, norm: str, stride: int) -> Any:
        filters = weights[f"{name}.weight"]
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(F.conv2d(x, filters, None, stride, int(filters.shape[2]) // 2),
                            *(weights[f"{norm}.{part}"] for part in parts))

    def classify(x: Any) -> Any:
        x = F.max_pool2d(conv(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for at in (f"layer{layer}.{block}." for layer in "1234" for block in "01"):
            shrinks = f"{at}downsample.0.weight" in weights
            inner = conv(x, at + "conv1", at + "bn1", 1 + shrinks).relu_()
            skip = conv(x, at + "downsample.0", at + "downsample.1", 2) if shrinks else x
            x = (conv(inner, at + "conv2", at + "bn2", 1) + skip).relu_()
        return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])

    images = torch.randn(1, 3, side, side)
    return ModelData("resnet", [images], [eager_side("PyTorch", classify, [images]),
                                          *ort_sides(Traced(classify, None), [images], threads)])


def gpt2(position: int, threads: int) -> ModelData:
    """The step for the token at `position`, after a cache of those before it."""
    model = transformers.GPT2LMHeadModel.from_pretrained(folder_of("gpt2"))
    ids = torch.randint(model.config.vocab_size, (position + 1,))
    with torch.no_grad():
        layers = model(ids[None, :-1]).past_key_values.layers
    past = [tensor for layer in layers for tensor in (layer.keys, layer.values)]

    def step(token: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        return model(token[None], cache).logits[0]

    inputs = [ids[-1:], *past]
    caches = [F.pad(tensor[0], (0, 0, 0, model.config.n_positions - position)) for tensor in past]
    data = ModelData("gpt2", [ids[-1:], torch.tensor(position), *caches],
                     [eager_side("PyTorch", step, inputs),
                      *ort_sides(Traced(step, model), inputs, threads)])
    read = [weight for name, weight in model.named_parameters() if "wpe" not in name] + past
    data.bytes_read = sum(np.prod(tensor.shape) * tensor.itemsize for tensor in read)
    return data
