"""The group of models: the examples' definitions with real weights, beside the runtimes."""

import sys
from dataclasses import dataclass

from native import native_side
from report import figure, times
from rows import Row
from session import Session
from sides import Data, Side, compare


@dataclass
class Model:
    """A row of the table."""

    name: str
    maker: str  # a function of model_sides.py
    size: int  # what that takes
    variant: str  # as models.cpp reads it
    peer: str  # that the target is set against
    target: float


MODELS = [
    Model("MiniLM, 128 tokens", "minilm", 128, "", "ORT", 1.2),
    Model("MiniLM, symbolic length, at 16", "minilm", 16, "symbolic", "ORT", 1.1),
    Model("ResNet-18", "resnet", 224, "", "ORT", 0.97),
    Model("ResNet-18 with Winograd", "resnet", 224, "winograd", "ORT", 1.25),
    Model("distilgpt2, a step after 128 tokens", "gpt2", 128, "", "PyTorch", 1.3),
    Model("MiniLM forward and backward", "minilm_backward", 128, "backward", "PyTorch", 1.2),
]


def plain_read(count: int) -> Side | None:
    """One core's plain read of so many bytes."""
    return native_side("machine", Data(Row("", "", ((count // 4,),), (1,), 0, "")), 1, "stream")


def models(session: Session) -> None:
    """MiniLM, ResNet-18 and distilgpt2, with weights from Hugging Face, beside the runtimes"""
    try:
        import model_sides
        import torch
    except ImportError as error:
        print(f"The models need {error.name}, to check their outputs.", file=sys.stderr)
        return
    words = [word.lower() for word in session.options.rows]
    chosen = [m for m in MODELS if not words or any(word in m.name.lower() for word in words)]
    for threads in session.options.threads:
        torch.set_num_threads(threads)
        table = session.table(
            f"Models, in ms on {threads} thread(s)", "model", "ours", "ORT", "PyTorch", "peer",
            "ratio", "target", "of the bandwidth limit", "compiling", "from the cache")
        for model in chosen:
            with session.attempt(table, model.name):
                torch.manual_seed(session.options.seed)
                data = getattr(model_sides, model.maker)(model.size, threads)
                ours = session.ours(data, threads, model.variant)
                assert ours
                compare(data, [*data.peers, ours])
                limit = plain_read(data.bytes_read) if data.bytes_read and threads == 1 else None
                session.time([*data.peers, ours, *filter(None, [limit])])
                best = {}
                for side in sorted(data.peers, key=lambda side: -side.seconds):
                    best[side.name.split()[0]] = side.seconds
                    session.versions[side.name.split()[0]] = side.note("version")
                compiling = float(ours.note("scheduling")) + float(ours.note("compiling"))
                seconds = [ours.seconds, best.get("ORT"), best["PyTorch"]]
                table.add(model.name, *(figure(s and s * 1e3) for s in seconds), model.peer,
                          times(best[model.peer] / ours.seconds), times(model.target),
                          times(limit.seconds / ours.seconds if limit else None),
                          figure(compiling * 1e3),
                          figure(float(ours.note("cached")) * 1e3))
