"""The operators that PyTorch rewrites as simpler ones, before the table sees them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm, invert_perm

from tenter.torch_backend.table import lowering_of

aten = torch.ops.aten

# PyTorch has these too, beside those that lead to its core operators.
FURTHER = """
    _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _unsafe_masked_index _unsafe_masked_index_put_accumulate
    adaptive_max_pool2d addmv batch_norm_backward cudnn_batch_norm
    cudnn_batch_norm_backward dist dot elu gelu_backward grid_sampler_2d
    hardtanh leaky_relu linalg_vector_norm logsumexp mv native_batch_norm
    native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm
    native_layer_norm_backward narrow_copy permute_copy reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d unbind_copy upsample_bicubic2d
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest2d_backward
    upsample_nearest3d vdot view_copy
"""


def dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch draws the mask, as in eager mode. It reads nothing, so no kernel is cut in two."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = compute_elementwise_output_logical_to_physical_perm(x)[0]  # draws fill the storage
    blank = torch.empty([x.shape[d] for d in order], dtype=x.dtype, device=x.device)
    kept = aten.bernoulli.p(blank, 1 - p).permute(invert_perm(order)) != 0
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """A function for each operator that the table lacks, and that PyTorch can express."""
    further = get_decompositions([getattr(aten, name) for name in FURTHER.split()])
    offered = {**core_aten_decompositions(), **further, aten.native_dropout.default: dropout}
    return {
        operator: function
        for operator, function in offered.items()
        if lowering_of(operator) is None and operator.overloadpacket is not aten.bernoulli
    }
