"""A function on tensors, and the kernels that have been compiled from it."""

import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenter import _core as te
from tenter._scheduling import Scheduling

Shape = tuple[Any, ...]
Kinds = Sequence[tuple[te.DType, int, bool]]
Scheduler = Callable[[Any], te.Schedule]

# So many sets of shapes get kernels of their own, before the extents that differ become sizes.
STATIC_VERSIONS = 2
REMEMBERED_CALLS = 1024


_tracing = threading.local()


class NeedsNumbers(Exception):
    """A function cannot take sizes in place of some extents, or would mean something else."""


def hash_of(expr: te.Expr, plain_hash: Callable[[te.Expr], int] = te.Expr.__hash__) -> int:
    """A dict or a set would silently miss a size, where it has the number that this stands for."""
    if getattr(_tracing, "has_sizes", False) and not isinstance(expr, te.Axis):
        raise TypeError(f"{expr} is a key of a dict or a set")
    return plain_hash(expr)


te.Expr.__hash__ = hash_of  # type: ignore[assignment, method-assign]


@dataclass
class Traced:
    """The tensors that a function made from placeholders."""

    inputs: list[te.Tensor]
    outputs: list[te.Tensor]
    sizes: int  # how many: they are named s0, s1 and so on

    def shapes_of_outputs(self) -> Callable[..., list[Shape]]:
        """A function from the sizes' values, which may be another library's symbols, to shapes."""
        # An extent prints as Python would write it, but for its division.
        text = repr([output.shape for output in self.outputs]).replace("/", "//")
        names = [f"s{at}" for at in range(self.sizes)]
        try:
            code = compile(text, "<shapes>", "eval")
        except SyntaxError:
            code = None
        if code is None or not set(code.co_names) <= {*names, "min", "max"}:
            raise TypeError(f"the shapes {text} are more than arithmetic on the inputs' extents")
        return lambda values, **extremes: eval(code, dict(zip(names, values), **extremes))


@dataclass
class Version:
    """A kernel for shapes that fit a pattern, in which -1 - n stands for size number n."""

    pattern: tuple[int, ...]
    kernel: te.Kernel
    dtypes: list[te.DType]
    shapes: Callable[..., list[Shape]]

    def sizes_for(self, extents: Sequence[int]) -> list[int] | None:
        """The value of each size, or None if the extents do not fit."""
        sizes: dict[int, int] = {}
        for wanted, extent in zip(self.pattern, extents):
            if extent != (wanted if wanted >= 0 else sizes.setdefault(wanted, extent)):
                return None
        return list(sizes.values())


@dataclass
class Family:
    """The kernels for calls that differ in their extents alone."""

    seen: list[tuple[int, ...]] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    needs_numbers: bool = False

    def general_pattern(self) -> tuple[int, ...]:
        """Extents that have varied are sizes, and those that varied together are one size."""
        sizes: dict[tuple[int, ...], int] = {}
        return tuple(
            values[0] if len(set(values)) == 1 else sizes.setdefault(values, -1 - len(sizes))
            for values in zip(*self.seen)
        )


@dataclass
class Call:
    """A kernel, and the shape and type of each output that it needs."""

    kernel: te.Kernel
    outputs: list[tuple[Shape, te.DType]]


class Definition:
    """Compiles a function of tensors for the arrays that it meets."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        automatic: Scheduling,
        parameters: Sequence[str] = (),
        scheduler: Scheduler | None = None,
    ) -> None:
        self.function, self.name, self.parameters = function, name, parameters
        self.automatic, self.scheduler = automatic, scheduler
        self.returns_tuple = False  # known once it has been traced
        self._calls: dict[Hashable, Call] = {}
        self._families: dict[Hashable, Family] = {}
        self._compiling = threading.RLock()

    def trace(self, kinds: Kinds, pattern: Sequence[int], typical: Sequence[int] = ()) -> Traced:
        """Calls the function on a placeholder of each type, rank and density."""
        values = dict(zip(pattern, typical))
        count = -min([0, *pattern])
        sizes = [te.size(f"s{at}", typical=values.get(-1 - at) or None) for at in range(count)]
        extents = iter(extent if extent >= 0 else sizes[-1 - extent] for extent in pattern)
        names = [*self.parameters, *(f"input{at}" for at in range(len(kinds)))]
        inputs = [
            te.placeholder([next(extents) for _ in range(rank)], dtype, name, strided=not is_dense)
            for (dtype, rank, is_dense), name in zip(kinds, names)
        ]
        result = self.function(*inputs)
        self.returns_tuple = isinstance(result, tuple | list)
        outputs: list[te.Tensor] = []
        for output in result if self.returns_tuple else [result]:
            if not isinstance(output, te.Tensor):
                raise TypeError(
                    f"{self.name} must return a tensor or a tuple of them, "
                    f"not {type(output).__name__}"
                )
            outputs.append(copy_of(output) if output in inputs or output in outputs else output)
        return Traced(inputs, outputs, len(sizes))

    def trace_like(self, kinds: Kinds, pattern: Sequence[int], extents: Sequence[int]) -> Traced:
        """`trace`, checked against a trace with `extents`. It may raise NeedsNumbers."""
        plain = self.trace(kinds, extents)
        if min([0, *pattern]) == 0:
            return plain
        had_sizes, _tracing.has_sizes = getattr(_tracing, "has_sizes", False), True
        try:
            # Records know a kernel by the sizes that it was tuned at.
            general = self.trace(kinds, pattern, extents if self.automatic.records else ())
            general.shapes_of_outputs()
        except Exception as error:
            raise NeedsNumbers(error) from error
        finally:
            _tracing.has_sizes = had_sizes
        if [y.dtype for y in general.outputs] != [y.dtype for y in plain.outputs]:
            raise NeedsNumbers("a size is an i64, which changes the type of a result. Cast it")
        return general

    def lower(self, arrays: Sequence[te.Array]) -> te.Function:
        """The loop IR for exactly these shapes."""
        extents = [extent for array in arrays for extent in array.shape]
        return self._lower(self.trace(kinds_of(arrays), extents), arrays)

    def call_for(self, arrays: Sequence[te.Array]) -> Call:
        """How to run on these arrays."""
        key = tuple([(array.dtype, array.shape, array.is_dense, array.device) for array in arrays])
        call = self._calls.get(key)
        if call is None:
            with self._compiling:
                if len(self._calls) >= REMEMBERED_CALLS:
                    self._calls.clear()
                call = self._calls[key] = self._plan(arrays)
        return call

    def _plan(self, arrays: Sequence[te.Array]) -> Call:
        extents = tuple(extent for array in arrays for extent in array.shape)
        # An extent of 1 never becomes a size, since only the constant is broadcast.
        key = (kinds_of(arrays), arrays[0].device, tuple(extent == 1 for extent in extents))
        family = self._families.setdefault(key, Family())
        while True:
            for version in family.versions:
                if (sizes := version.sizes_for(extents)) is not None:
                    return Call(version.kernel, list(zip(version.shapes(sizes), version.dtypes)))
            family.versions.append(self._add_version(family, extents, arrays))
            del family.versions[:-REMEMBERED_CALLS]

    def _add_version(
        self, family: Family, extents: tuple[int, ...], arrays: Sequence[te.Array]
    ) -> Version:
        if family.needs_numbers:
            return self._compile(extents, arrays)
        if extents not in family.seen:
            family.seen.append(extents)
        if len(family.seen) <= STATIC_VERSIONS:
            return self._compile(extents, arrays)
        try:
            return self._compile(family.general_pattern(), arrays)
        except (NeedsNumbers, TypeError, te.DefinitionError, te.ScheduleError) as error:
            cause = error
        family.seen.pop()
        version = self._compile(extents, arrays)  # if the call itself is wrong, this says so
        family.needs_numbers = True
        warnings.warn(
            f"{self.name} is compiled again for each new shape, since it does not take "
            f"symbolic sizes: {cause}",
            stacklevel=2,
        )
        return version

    def _compile(self, pattern: tuple[int, ...], arrays: Sequence[te.Array]) -> Version:
        extents = [extent for array in arrays for extent in array.shape]
        traced = self.trace_like(kinds_of(arrays), pattern, extents)
        shapes = traced.shapes_of_outputs()
        kernel = te.compile(self._lower(traced, arrays), target_for(arrays))
        return Version(pattern, kernel, [output.dtype for output in traced.outputs], shapes)

    def _lower(self, traced: Traced, arrays: Sequence[te.Array]) -> te.Function:
        outputs = traced.outputs
        if self.scheduler is None:
            schedule = self.automatic.schedule(traced.inputs, outputs, target_for(arrays), arrays)
        else:
            schedule = self.scheduler(tuple(outputs) if self.returns_tuple else outputs[0])
        return te.lower(schedule, traced.inputs + outputs, self.name)


def copy_of(tensor: te.Tensor) -> te.Tensor:
    """Another tensor with the same elements."""
    return te.compute(tensor.shape, lambda *at: tensor[at], f"{tensor.name}.copy")


def kinds_of(arrays: Sequence[te.Array]) -> tuple[tuple[te.DType, int, bool], ...]:
    """The type, rank and density of each."""
    return tuple((array.dtype, len(array.shape), array.is_dense) for array in arrays)


def target_for(arrays: Sequence[te.Array]) -> te.Target:
    """The chip on which the first lies."""
    return te.Target.host() if arrays[0].device == te.Device.Cpu else te.Target.cuda()
