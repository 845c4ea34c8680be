"""`jit`, which turns a definition into a function on arrays."""

import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, overload

from tenter import _core as te
from tenter._definition import Definition, Scheduler
from tenter._scheduling import Scheduling

if TYPE_CHECKING:
    from typing_extensions import Unpack

# PyTorch's graphs can hold a name, but not an object.
by_handle: "weakref.WeakValueDictionary[str, Jit]" = weakref.WeakValueDictionary()


class Jit:
    """A function on arrays, as `jit` returns it."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        schedule: Scheduler | None = None,
        records: str | os.PathLike[str] | None = None,
        tune: Mapping[str, Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._scheduler = function, schedule
        self._automatic = Scheduling(records, tune)
        self._name = getattr(function, "__name__", "kernel")
        self._parameters = [
            parameter.name
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        self._definitions: dict[Hashable, Definition] = {}
        # Random, since PyTorch keeps traced graphs on disk for other programs.
        self._handle = f"{self._name}.{os.urandom(8).hex()}"
        by_handle[self._handle] = self

    def __call__(self, *arrays: Any, **constants: Any) -> Any:
        """New arrays for the outputs, of the first argument's library and device."""
        given = self._in_order(arrays, constants)
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(given[0], torch.Tensor):
            from tenter import _torch_jit

            return _torch_jit.call(self._handle, given, constants)
        definition = self.definition(constants)
        outputs = run(definition, given)
        return tuple(outputs) if definition.returns_tuple else outputs[0]

    def __deepcopy__(self, _: Any) -> "Jit":
        return self  # as a function does

    def __reduce__(self) -> str:
        return str(self._function.__qualname__)  # likewise

    def lower(self, *arrays: Any, **constants: Any) -> te.Function:
        """The loop IR for arrays of just these types and shapes."""
        given = self._in_order(arrays, constants)
        return self.definition(constants).lower([te.from_dlpack(array) for array in given])

    def definition(self, constants: dict[str, Any]) -> Definition:
        """Internal: the function with these constants filled in."""
        key = key_of(list(constants.items())) if constants else ()
        if key not in self._definitions:
            function = functools.partial(self._function, **constants)
            made = Definition(
                function, self._name, self._automatic, self._parameters, self._scheduler
            )
            self._definitions.setdefault(key, made)
        return self._definitions[key]

    def _in_order(self, arrays: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """All the arrays, of which those given by name leave `keywords`."""
        given = list(arrays)
        while len(given) < len(self._parameters) and self._parameters[len(given)] in keywords:
            given.append(keywords.pop(self._parameters[len(given)]))
        if not given:
            raise TypeError(f"{self._name} needs an array, whose library its results take")
        return given


def key_of(constant: Any) -> Hashable:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0, which compare equal."""
    if isinstance(constant, tuple | list):
        return tuple([key_of(item) for item in constant])
    if hasattr(constant, "__dlpack__") or not isinstance(constant, Hashable):
        raise TypeError(
            "a keyword-only argument is a constant, such as a number, a string or a tuple, not "
            f"{type(constant).__name__}. Pass an array by position"
        )
    return type(constant), constant.hex() if isinstance(constant, float) else constant


def run(definition: Definition, given: Sequence[Any]) -> list[Any]:
    """The outputs for arrays of any library but PyTorch."""
    arrays = [te.from_dlpack(array) for array in given]
    device, first = arrays[0].device, given[0]
    call = definition.call_for(arrays)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(first, numpy.ndarray):
        outputs = [numpy.empty(shape, dtype.long_name) for shape, dtype in call.outputs]
        call.kernel(*arrays, *outputs)
        return outputs
    # Other libraries' arrays may be immutable, so they adopt ours.
    outputs = [te.Array(shape, dtype, device) for shape, dtype in call.outputs]
    call.kernel(*arrays, *outputs)
    if hasattr(first, "__array_namespace__"):
        library = first.__array_namespace__()
    else:
        library = sys.modules[type(first).__module__.partition(".")[0]]
    return [getattr(library, "from_dlpack", te.from_dlpack)(output) for output in outputs]


class Options(TypedDict, total=False):
    """The keyword arguments of `jit`."""

    schedule: Scheduler | None
    records: str | os.PathLike[str] | None
    tune: Mapping[str, Any] | None


@overload
def jit(function: Callable[..., Any], **options: "Unpack[Options]") -> Jit: ...
@overload
def jit(**options: "Unpack[Options]") -> Callable[[Callable[..., Any]], Jit]: ...
def jit(function: Callable[..., Any] | None = None, **options: "Unpack[Options]") -> Any:
    """Turns a function from tensors to a tensor, or a tuple of them, into one on arrays.

    Keyword-only arguments are constants. It compiles once for each set of types and shapes, and
    makes an extent symbolic if it keeps changing. On PyTorch's tensors it is differentiable, and
    traces under `torch.compile`.

    `schedule` maps what the function returned to a Schedule, and replaces `auto_schedule`.
    `records` is a file that `auto_tune` wrote. With `tune`, a dict of `auto_tune`'s options, each
    compilation searches first, and adds to `records`.
    """
    return functools.partial(Jit, **options) if function is None else Jit(function, **options)
