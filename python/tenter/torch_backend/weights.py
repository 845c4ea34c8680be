"""Weights as constants of a kernel, for as long as they stay the same."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import tenter as te
from tenter import _core
from tenter._torch import PLAIN_TYPES

# Weights that have changed must stay the same for so many calls before they are held again. The
# wait doubles each time, so a model that alternates training and inference soon stops compiling.
FIRST_WAIT = 16


class HeldWeights:
    """A kernel that holds packed copies of weights, and knows when they are stale."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stamps: list[tuple[int, int]] = []
        self._held: tuple[te.Kernel, _core._Watch] | None = None
        self._wait = self._calls = 0
        _everyone.add(self)

    def note_step(self, addresses: set[int]) -> None:
        """The tensors at these addresses have changed."""
        with self._lock:
            if any(address in addresses for address, _ in self._stamps):
                self._stamps = []

    def kernel_for(
        self,
        weights: Sequence[torch.Tensor],
        build: Callable[[], tuple[te.Kernel, list[torch.Tensor]]],
    ) -> te.Kernel | None:
        """The kernel that holds just these weights, or None if they are to be arguments.

        `build` makes it, and also gives the weights as dense tensors.
        """
        try:
            stamps = [(weight.data_ptr(), weight._version) for weight in weights]
        except RuntimeError:  # a tensor that was made in inference mode does not count its changes
            return None
        with self._lock:
            if self._held is not None:
                kernel, watch = self._held
                if stamps == self._stamps and watch.is_unchanged():
                    return kernel
                self._held, self._stamps, self._wait = None, [], max(FIRST_WAIT, 2 * self._wait)
            self._calls = self._calls + 1 if stamps == self._stamps else 0
            self._stamps = stamps
            if self._calls < self._wait:
                return None
            kernel, dense = build()
            # The watch keeps their memory alive, so no other tensor can come to have its address.
            self._held = kernel, _core._Watch(dense)
            return kernel


_everyone: "weakref.WeakSet[HeldWeights]" = weakref.WeakSet()


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """PyTorch does not count the changes that a fused optimiser makes."""
    if torch.compiler.is_compiling():
        return
    stepped = [weight for group in optimizer.param_groups for weight in group["params"]]
    addresses = {
        x.data_ptr() for x in stepped if type(x) in PLAIN_TYPES and x.layout == torch.strided
    }
    for held in list(_everyone):
        held.note_step(addresses)


register_optimizer_step_post_hook(_after_step)
