"""The backend of `torch.compile(model, backend="tenter")`.

PyTorch traces, differentiates and decomposes the model. `table` gives each operator that is left a
tensor expression, `partition` gathers those into as few kernels as it can, and `auto_schedule`
decides the rest.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tenter._scheduling import Scheduling
from tenter.torch_backend import indexing, moves, pointwise, products, reductions, windows  # noqa: F401
from tenter.torch_backend.decompositions import decompositions
from tenter.torch_backend.partition import Partition

__all__ = ["backend", "fallbacks"]

_fallbacks: dict[str, str] = {}


def fallbacks(*, clear: bool = False) -> dict[str, str]:
    """Each operator that a graph has left to PyTorch so far, and why. `clear` then forgets them."""
    found = dict(_fallbacks)
    if clear:
        _fallbacks.clear()
    return found


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured. Every `mode` means the same.

    With `options={"constants": False}`, weights stay arguments in inference too. The options
    "records" and "tune" are as for `jit`.
    """
    options = dict(options or {})
    holds_weights = options.pop("constants", True)
    scheduling = Scheduling(options.pop("records", None), options.pop("tune", None))
    if options:
        raise ValueError(
            f'the backend "tenter" has the options "constants", "records" and "tune", '
            f"but not {[*options]}"
        )
    for_training = functools.partial(compile_graph, scheduling=scheduling)
    compiler = aot_autograd(
        fw_compiler=for_training,
        inference_compiler=functools.partial(for_training, holds_weights=holds_weights),
        **tracing(),
    )
    return compiler(module, example_inputs)


def tracing() -> dict[str, Any]:
    """How AOTAutograd is to make the forward and backward graphs."""
    return {"decompositions": decompositions(), "partition_fn": min_cut_rematerialization_partition}


def compile_graph(
    module: torch.fx.GraphModule,
    _: Sequence[Any],
    holds_weights: bool = False,
    scheduling: Scheduling | None = None,
) -> Callable[..., Any]:
    """Compiles a graph of ATen operators that changes none of its inputs."""
    weights = weights_of(module) if holds_weights else set()
    partition = Partition(module, weights, scheduling or Scheduling())
    _fallbacks.update(partition.fallbacks)
    return make_boxed_func(partition.module().forward)


def weights_of(module: torch.fx.GraphModule) -> set[torch.fx.Node]:
    """The inputs that are a model's parameters and buffers, but for those that it updates."""
    context = torch._guards.TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return set()
    facts = context.fw_metadata
    positions = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    inputs = module.graph.find_nodes(op="placeholder")
    return {node for position, node in enumerate(inputs) if position in positions}
