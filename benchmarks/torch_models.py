"""Times models of `transformers` under torch.compile(backend="tenter"), beside three peers.

Usage: python torch_models.py [--threads N] [--rounds N] [--batch N] [--peers ...] [MODEL...]
It needs tenter, torch, transformers, onnx and onnxruntime. Each side's time is the least of calls
that take turns: on one thread it is CPU time, which leaves out other programs.
A first call starts from empty caches.
"""

import argparse
import ctypes
import math
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

scratch = tempfile.TemporaryDirectory()
# Idle pools must not spin against each other, and Inductor packs weights only if it may freeze them.
os.environ.update(OMP_WAIT_POLICY="passive", TORCHINDUCTOR_FREEZING="1", TENTER_CACHE="")
os.environ.update(TORCHINDUCTOR_CACHE_DIR=scratch.name, TORCHINDUCTOR_VEC_ISA_OK="1")

import torch  # first, since conda's needs a newer libstdc++ than ONNX Runtime would load

# isort: split
import onnxruntime as ort
import tenter as te
import transformers as hf
from onnxruntime.transformers.optimizer import optimize_model
from tenter.torch_backend import fallbacks


def resnet18() -> Any:
    """With random weights."""
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    return hf.ResNetForImageClassification(hf.ResNetConfig(layer_type="basic", **sizes))


def pretrained(kind: str, name: str, **options: Any) -> Callable[[], Any]:
    return lambda: getattr(hf, kind).from_pretrained(name, **options)


# How to make each, whether it takes images, and the kind under which ONNX Runtime fuses it.
MODELS = {
    "MiniLM": (pretrained("BertModel", "sentence-transformers/all-MiniLM-L6-v2"), False, "bert"),
    "ResNet-18": (resnet18, True, ""),
    "ViT-base": (
        pretrained("ViTForImageClassification", "google/vit-base-patch16-224"),
        True,
        "vit",
    ),
    "GPT-2": (
        pretrained("GPT2LMHeadModel", "openai-community/gpt2", use_cache=False),
        False,
        "gpt2",
    ),
}


class FirstResult(torch.nn.Module):  # type: ignore[misc]
    """A model as a function from a tensor to a tensor."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        # With no mask, a decoder looks for packed sequences, by an operator that ONNX lacks.
        is_decoder = isinstance(self.model, hf.GPT2LMHeadModel)
        return self.model(x, **({"attention_mask": torch.ones_like(x)} if is_decoder else {}))[0]


def ort_sides(model: Any, x: Any, kind: str, threads: int) -> dict[str, Callable[[], Any]]:
    """As exported, and with a transformer's layers fused."""
    options, path = ort.SessionOptions(), f"{scratch.name}/model.onnx"
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")

    def side() -> Callable[[], Any]:
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False)
    sides = {"ORT": side()}
    if kind:
        optimize_model(path, kind, opt_level=0).save_model_to_file(path)
        sides["ORT fused"] = side()
    return sides


def seconds_of(work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def measure(name: str, options: argparse.Namespace) -> float:
    """Prints a model's times, and returns the fastest peer's over ours."""
    make, takes_images, kind = MODELS[name]
    model, batch = FirstResult(make()).eval(), options.batch
    x = torch.randn(batch, 3, 224, 224) if takes_images else torch.randint(999, (batch, 128))
    sides, want = {"eager": lambda: model(x)}, model(x)
    if "ort" in options.peers:
        sides |= ort_sides(model, x, kind, options.threads)
    first = {}
    for backend in ["tenter", *({"inductor"} & set(options.peers))]:
        compiled = torch.compile(model, backend=backend, dynamic=False)
        sides[backend] = lambda compiled=compiled: compiled(x)  # type: ignore[misc]
        first[backend] = seconds_of(sides[backend])
    best = dict.fromkeys(sides, math.inf)
    for side, call in sides.items():
        torch.testing.assert_close(call(), want, rtol=2e-3, atol=2e-3, msg=f"{side} is wrong")
    clock = time.process_time if options.threads == 1 else time.perf_counter
    for _ in range(options.rounds):
        for side, call in sides.items():
            best[side] = min(best[side], seconds_of(call, clock), seconds_of(call, clock))
    ratio = min(time for side, time in best.items() if side != "tenter") / best["tenter"]
    times = ", ".join(f"{side} {1e3 * time:.1f}" for side, time in best.items())
    firsts = ", ".join(f"{side} {time:.1f}" for side, time in first.items())
    print(f"{name}: ratio {ratio:.2f}; ms: {times}; first call, s: {firsts}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--peers", nargs="*", default=["ort", "inductor"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    if os.path.exists(sleef := f"{sys.prefix}/lib/libsleef.so"):
        ctypes.CDLL(sleef, ctypes.RTLD_GLOBAL)  # conda-forge's Inductor calls it, but does not link it
    torch.set_num_threads(options.threads)
    te.set_num_threads(options.threads)
    with torch.no_grad():
        ratios = [measure(name, options) for name in options.models]
    mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
    print(f"geometric mean {mean:.2f}, median {median:.2f}, worst {min(ratios):.2f}")
    print(f"left to PyTorch: {fallbacks()}")


if __name__ == "__main__":
    main()
