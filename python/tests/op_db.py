"""Runs the samples of PyTorch's own operator tests through the backend, and compares with eager mode.

Usage: python op_db.py [--dtype float32] [--only NAME ...] [--most N] [--part I/N]
It prints a line for each operator, and fails if a sample is wrong. A sample goes straight to
AOTAutograd if that can trace it, since Dynamo would double the time.
"""

import argparse
import collections
import logging
import random
import sys
import warnings

import torch
from tenter import torch_backend
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

WHOLE, FALLS_BACK, BREAKS, WRONG = "wholly in Tenter", "falls back", "breaks the graph", "WRONG"
NO_ANSWER, THEIRS = "fails in eager mode", "fails under aot_eager too"
UNWRITTEN = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty"}
UNWRITTEN |= {"new_empty_strided", "resize_", "resize_as_"}
TOLERANCES = {
    torch.float32: (1e-4, 1e-4),
    torch.bfloat16: (2e-2, 2e-2),
    torch.float16: (3e-3, 3e-3),
}


def copy_of(x, dtype=None):
    """With the same strides, and the same storage around it."""
    if x.layout != torch.strided:
        return x.detach().clone().requires_grad_(x.requires_grad)
    whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone())
    whole = whole.to(dtype) if dtype and x.is_floating_point() else whole
    view = whole.as_strided(x.shape, x.stride(), x.storage_offset())
    return view.detach().requires_grad_(x.requires_grad)


def observe(function, tensors, dtype=None):
    """The results, the inputs afterwards, and the gradients under seeded heads."""
    inputs = [copy_of(x, dtype) for x in tensors]
    torch.default_generator.manual_seed(42)  # as the samples of random operators do
    results = [y for y in pytree.tree_leaves(function(*inputs)) if isinstance(y, torch.Tensor)]
    wanted = [x for x in inputs if x.requires_grad]
    outputs = [y for y in results if y.requires_grad and y.layout == torch.strided]
    if not (wanted and outputs):
        return results + inputs
    seeded = torch.Generator().manual_seed(1)
    heads = [torch.randn(y.shape, generator=seeded).to(y.dtype) for y in outputs]
    found = torch.autograd.grad(outputs, wanted, heads, allow_unused=True, materialize_grads=True)
    return results + inputs + list(found)


def difference(got, want):
    """What is wrong, or None."""
    try:
        assert len(got) == len(want), "the number of results"
        for at, (a, b) in enumerate(zip(got, want)):
            rtol, atol = TOLERANCES.get(a.dtype, (None, None))
            torch.testing.assert_close(
                a, b, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m, at=at: f"tensor {at}: {m}"
            )
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def fault_of(compiled, function, tensors, want, is_unwritten):
    """What is wrong with a compiled function, or None."""
    try:
        got = observe(compiled, tensors)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if is_unwritten:
        got, want = ([torch.zeros_like(y) for y in each] for each in (got, want))
    if (fault := difference(got, want)) is None:
        return None
    try:  # it may be eager mode that rounds more
        exact = [y.to(x.dtype) for x, y in zip(want, observe(function, tensors, torch.float64))]
    except RuntimeError:
        return fault
    return difference(got, exact) and fault


def check(op, sample):
    """An outcome, and the operators that fell back or else what went wrong."""
    leaves, tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def function(*given):
        rest = iter(given)
        filled = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, arguments, options = pytree.tree_unflatten(filled, tree)
        return op.op(first, *arguments, **options)

    def fault_in(compiled):
        return fault_of(compiled, function, tensors, want, op.name in UNWRITTEN)

    def fault_under_dynamo(backend):
        torch.compiler.reset()
        return fault_in(torch.compile(function, backend=backend))

    try:
        want = observe(function, tensors)
    except Exception as error:
        return NO_ANSWER, type(error).__name__
    torch_backend.fallbacks(clear=True)
    fault = fault_in(aot_function(function, torch_backend.compile_graph, **torch_backend.tracing()))
    if fault is None:
        lacking = torch_backend.fallbacks()
        return (FALLS_BACK if lacking else WHOLE), " ".join(lacking)
    if fault_in(aot_function(function, lambda graph, _: graph)) is None:
        return WRONG, fault
    # PyTorch cannot make one right graph of it, with any backend. Dynamo then breaks the graph.
    if (fault := fault_under_dynamo(torch_backend.backend)) is None:
        return BREAKS, ""
    return (THEIRS, fault[:40]) if fault_under_dynamo("aot_eager") else (WRONG, fault)


def operators(dtype):
    """Those that take this type on the CPU."""
    return [op for op in op_db if op.supports_dtype(dtype, "cpu")]


def samples_of(op, dtype, most=None):
    """All of them, or a seeded choice. They need gradients if the operator has them."""
    torch.manual_seed(0)
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    return random.Random(op.full_name).sample(samples, min(most, len(samples))) if most else samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--most", type=int, help="samples of each operator")
    parser.add_argument("--part", default="0/1", help="one share of the operators")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    dtype, (part, parts) = getattr(torch, options.dtype), map(int, options.part.split("/"))
    total = collections.Counter()
    for op in operators(dtype)[part::parts]:
        if options.only and op.full_name not in options.only:
            continue
        counts, notes = collections.Counter(), set()
        for sample in samples_of(op, dtype, options.most):
            outcome, detail = check(op, sample)
            counts[outcome] += 1
            if outcome == WRONG:
                print(
                    f"WRONG {op.full_name} {' '.join(sample.summary().split())[:300]}\n  {detail}"
                )
            else:
                notes.update(detail.split() if outcome == FALLS_BACK else [detail])
        print(op.full_name, dict(counts), *sorted(notes), flush=True)
        total += counts
    print(f"{total.total()} samples: {dict(total)}")
    return 1 if total[WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
