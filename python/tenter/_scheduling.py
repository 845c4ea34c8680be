"""Where `jit` and the PyTorch backend get their schedules."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenter import _core as te


@dataclass(frozen=True)
class Scheduling:
    """`auto_schedule` with any `records`, or `auto_tune` if there are options for it in `tune`."""

    records: str | os.PathLike[str] | None = None
    tune: Mapping[str, Any] | None = None

    def schedule(
        self,
        inputs: list[te.Tensor],
        outputs: list[te.Tensor],
        target: te.Target,
        given: Sequence[Any],
    ) -> te.Schedule:
        """`given` is a call's argument for each input, on which a search measures."""
        if self.tune is None:
            return te.auto_schedule(outputs, target, records=self.records)
        data = {x: array for x, array in zip(inputs, given) if hasattr(array, "__dlpack__")}
        options: dict[str, Any] = {"records": self.records, "inputs": data, **self.tune}
        return te.auto_tune(outputs, inputs + outputs, target, **options).schedule
