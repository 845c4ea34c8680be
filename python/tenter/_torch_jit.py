"""`jit` functions as one PyTorch operator, which has gradients and can be traced."""

import functools
import operator
import os
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tenter import _core as te
from tenter._definition import Definition, NeedsNumbers
from tenter._jit import by_handle
from tenter._torch import DTYPES, PLAIN_TYPES, TORCH_DTYPES, array_of, working_on

definitions: "weakref.WeakValueDictionary[str, Definition]" = weakref.WeakValueDictionary()
handles: "weakref.WeakKeyDictionary[Definition, str]" = weakref.WeakKeyDictionary()
gradients: "weakref.WeakKeyDictionary[Definition, dict[Any, Definition]]"
gradients = weakref.WeakKeyDictionary()


def call(function: str, arrays: Sequence[Any], constants: dict[str, Any]) -> Any:
    """Calls the Jit that has the handle `function`. Dynamo traces this."""
    tensors = [x if isinstance(x, torch.Tensor) else tensor_of(x) for x in arrays]
    if torch.compiler.is_compiling():
        constants = {name: specialised(value) for name, value in constants.items()}
    else:
        refuse_other_derivatives(tensors)
    handle = handle_for(function, **constants)
    if torch.compiler.is_compiling() or is_observed(tensors):
        outputs = jit_operator(handle, tensors)
    else:
        outputs = run(handle, tensors)
    return tuple(outputs) if returns_tuple(handle) else outputs[0]


def tensor_of(array: Any) -> torch.Tensor:
    """Another library's array. PyTorch would abort on a negative stride."""
    ours = te.from_dlpack(array)
    return torch.from_dlpack(ours.dense() if min(ours.strides, default=0) < 0 else ours)


def specialised(constant: Any) -> Any:
    """The value of a number that Dynamo would keep as a symbol."""
    if isinstance(constant, tuple | list):
        return type(constant)([specialised(item) for item in constant])
    return guard_scalar(constant) if type(constant) in (int, float) else constant


def refuse_other_derivatives(tensors: Sequence[torch.Tensor]) -> None:
    """PyTorch would take the tangents of an operator like ours to be zero."""
    is_dual = forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    )
    if is_dual or torch._C._are_functorch_transforms_active():
        raise NotImplementedError(
            "a jit function has neither forward-mode derivatives nor the transforms of torch.func. "
            "Use backward or torch.autograd.grad, and write a batch as a dimension"
        )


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
    if torch._C._len_torch_dispatch_stack():
        return True
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    return torch.jit.is_tracing() or any(
        type(tensor) not in PLAIN_TYPES or tensor.is_meta or tensor.is_neg() for tensor in tensors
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
        traced = definition.trace_like(kinds, pattern, [hint_of(extent) for extent in extents])
        shapes = traced.shapes_of_outputs()(symbols.values(), min=torch.sym_min, max=torch.sym_max)
    except NeedsNumbers:
        traced = definition.trace(kinds, [int(extent) for extent in extents])
        shapes = [output.shape for output in traced.outputs]
    return [
        tensors[0].new_empty(shape, dtype=TORCH_DTYPES[output.dtype])
        for shape, output in zip(shapes, traced.outputs)
    ]


def hint_of(extent: Any) -> int:
    """The value that an extent has now, with no guard on it; or any, if it comes from data."""
    return extent if isinstance(extent, int) else int(extent.node.hint or 2)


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
