"""`jit` functions as one PyTorch operator, which has gradients and can be traced."""

import functools
import operator
import os
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from tenter import _core as te
from tenter._definition import Definition
from tenter._jit import by_handle
from tenter._torch import DTYPES, TORCH_DTYPES, array_of, working_on

definitions: "weakref.WeakValueDictionary[str, Definition]" = weakref.WeakValueDictionary()
handles: "weakref.WeakKeyDictionary[Definition, str]" = weakref.WeakKeyDictionary()
gradients: "weakref.WeakKeyDictionary[Definition, dict[Any, Definition]]"
gradients = weakref.WeakKeyDictionary()


def call(function: str, arrays: Sequence[Any], constants: dict[str, Any]) -> Any:
    """Calls the Jit that has the handle `function`. Dynamo traces this."""
    tensors = [x if isinstance(x, torch.Tensor) else torch.from_dlpack(x) for x in arrays]
    handle = handle_for(function, **constants)
    if torch.compiler.is_compiling() or is_observed(tensors):
        outputs = jit_operator(handle, tensors)
    else:
        outputs = run(handle, tensors)
    return tuple(outputs) if returns_tuple(handle) else outputs[0]


@torch.compiler.assume_constant_result
def handle_for(function: str, /, **constants: Any) -> str:
    """The handle of a Jit's definition for these constants."""
    return handle_of(by_handle[function].definition(constants))


@torch.compiler.assume_constant_result
def returns_tuple(handle: str) -> bool:
    """Whether a definition that has been traced gave a tuple."""
    return definitions[handle].returns_tuple


def handle_of(definition: Definition) -> str:
    """The name by which a graph refers to `definition`."""
    if definition not in handles:
        handle = handles.setdefault(definition, f"{definition.name}.{os.urandom(8).hex()}")
        definitions[handle] = definition
    return handles[definition]


def is_observed(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether the call must go through PyTorch's dispatcher, which costs microseconds."""
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return True
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    plain = (torch.Tensor, torch.nn.Parameter)
    return torch.jit.is_tracing() or any(
        type(tensor) not in plain or tensor.is_meta or tensor.is_neg() for tensor in tensors
    )


def run(handle: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The outputs of a definition."""
    device = tensors[0].device
    with working_on(device):
        arrays = [array_of(tensor) for tensor in tensors]
        planned = definitions[handle].call_for(arrays)
        outputs = [
            torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=device)
            for shape, dtype in planned.outputs
        ]
        planned.kernel(*arrays, *map(array_of, outputs))
    return outputs


jit_operator = torch.library.custom_op("tenter::jit", run, mutates_args=())


@jit_operator.register_fake
def outputs_without_elements(handle: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Tensors of the right shapes, which stay symbolic if the definition allows."""
    definition = definitions[handle]
    kinds = [(DTYPES[tensor.dtype], tensor.dim(), True) for tensor in tensors]
    extents = [extent for tensor in tensors for extent in tensor.shape]
    symbols = {str(extent): extent for extent in extents if not str(extent).isdigit()}
    pattern = [-1 - list(symbols).index(str(n)) if str(n) in symbols else int(n) for n in extents]
    try:
        traced = definition.trace(kinds, pattern)
        shapes = traced.shapes_of_outputs()(symbols.values(), min=torch.sym_min, max=torch.sym_max)
    except (TypeError, te.DefinitionError):
        traced = definition.trace(kinds, [int(extent) for extent in extents])
        shapes = [output.shape for output in traced.outputs]
    return [
        tensors[0].new_empty(shape, dtype=TORCH_DTYPES[output.dtype])
        for shape, output in zip(shapes, traced.outputs)
    ]


def gradient_of(definition: Definition, wanted: tuple[bool, ...]) -> Definition:
    """From the inputs and a head for each float output, the gradients of the `wanted` inputs."""
    function, known = definition.function, gradients.setdefault(definition, {})

    def differentiate(*tensors: te.Tensor) -> list[te.Tensor]:
        inputs, heads = tensors[: len(wanted)], tensors[len(wanted) :]
        result = function(*inputs)
        outputs = [result] if isinstance(result, te.Tensor) else result
        chosen = [tensor for tensor, is_wanted in zip(inputs, wanted) if is_wanted]
        terms = [
            te.gradient(output, chosen, in_shape_of(output, head), share_ties=True)
            for output, head in zip([y for y in outputs if y.dtype.is_float], heads)
        ]
        return [functools.reduce(operator.add, parts) for parts in zip(*terms)]

    if wanted not in known:
        name = f"{definition.name}_gradient"
        known[wanted] = Definition(differentiate, name, definition.automatic)
    return known[wanted]


def in_shape_of(output: te.Tensor, head: te.Tensor) -> te.Tensor:
    """A head's extents may be sizes of its own, where the output's are formulas."""
    return te.compute(output.shape, lambda *at: head[at], "head")


def save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    """The backward pass computes again what it needs from the inputs."""
    ctx.definition = definitions[inputs[0]]
    ctx.is_float = [tensor.is_floating_point() for tensor in output]
    ctx.save_for_backward(*inputs[1])


def backward(ctx: Any, heads: list[torch.Tensor]) -> tuple[None, list[torch.Tensor | None]]:
    """It calls the same operator, and so has gradients itself."""
    inputs, wanted = ctx.saved_tensors, tuple(ctx.needs_input_grad[1])
    given = [head for head, is_float in zip(heads, ctx.is_float) if is_float]
    found = iter(jit_operator(handle_of(gradient_of(ctx.definition, wanted)), [*inputs, *given]))
    return None, [next(found) if is_wanted else None for is_wanted in wanted]


jit_operator.register_autograd(backward, setup_context=save_for_backward)
