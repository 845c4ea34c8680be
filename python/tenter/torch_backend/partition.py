"""Divides a graph into kernels, and the nodes between them that PyTorch runs.

Each node gets a turn. Kernels run in the even turns and PyTorch in the odd ones, and a node takes
the first that its inputs allow. A view has no turn of its own: whoever reads it makes it from its
base. So a view that leaves the graph has the storage and strides that it has in eager mode.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from tenter._scheduling import Scheduling
from tenter.torch_backend.kernel import Kernel
from tenter.torch_backend.sizes import Sizes, evaluate, formula_of
from tenter.torch_backend.translate import Translator, tensors_in

aten = torch.ops.aten
Slot = tuple[int, torch.device]  # a turn, and where its kernel runs

# They do no work, so they are not reported.
BOOKKEEPING = {
    aten.empty, aten.empty_strided, aten.empty_permuted, aten.sym_size, aten.sym_stride,
    aten.sym_numel, aten.sym_storage_offset, aten._assert_scalar, aten._assert_tensor_metadata,
}  # fmt: skip


class Partition:
    """Who runs each node of a graph. `weights` are the inputs that may become constants."""

    def __init__(
        self, module: torch.fx.GraphModule, weights: set[Node], scheduling: Scheduling
    ) -> None:
        self.source, self.weights, self.scheduling = module, weights, scheduling
        self.sizes = Sizes(module.graph)
        self.translator = Translator(self.sizes)
        self.fallbacks: dict[str, str] = {}
        self.turns: dict[Node, int] = {}
        self.slots: dict[Node, Slot] = {}  # of the nodes that kernels compute
        self.views: set[Node] = set()
        self.for_torch: list[Node] = []
        self.last_in_order = -1
        for node in module.graph.nodes:
            if node.op in ("placeholder", "get_attr") or self.sizes.knows(node.meta.get("val")):
                self.turns[node] = -1
            elif node.op != "output":
                self._place(node)

    def _place(self, node: Node) -> None:
        ready = max((self.turns[given] for given in node.all_input_nodes), default=-1)
        if node.target is operator.getitem:
            whole = node.all_input_nodes[0]
            if whole in self.views:
                self.views.add(node)
            elif whole in self.slots:
                self.slots[node] = self.slots[whole]
            else:
                self.for_torch.append(node)
                ready |= 1
            self.turns[node] = ready
        elif (obstacle := self.translator.obstacle(node)) is not None:
            self._leave_to_torch(node, ready | 1, obstacle)
        elif getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default:
            self.views.add(node)
            self.turns[node] = ready
        else:
            device, turn = tensors_in(node)[0].device, ready + ready % 2
            others = {self.slots.get(base) for base in self._bases(node)} - {None, (turn, device)}
            if any(slot and slot[0] == turn for slot in others):
                turn += 2
            self.turns[node], self.slots[node] = turn, (turn, device)

    def _leave_to_torch(self, node: Node, turn: int, obstacle: str) -> None:
        if node.is_impure():  # as a draw of random numbers is
            turn = self.last_in_order = max(turn, self.last_in_order)
        self.turns[node] = turn
        self.for_torch.append(node)
        is_operator = isinstance(node.target, torch._ops.OperatorBase)
        if is_operator and getattr(node.target, "overloadpacket", None) not in BOOKKEEPING:
            self.fallbacks[str(node.target)] = obstacle

    def _bases(self, node: Node) -> list[Node]:
        """The inputs of a node, with each view's own in its place, and without sizes."""
        bases: list[Node] = []
        for given in node.all_input_nodes:
            if not self.sizes.knows(given.meta.get("val")):
                bases += self._bases(given) if given in self.views else [given]
        return bases

    def _kernels(self) -> dict[Slot, Kernel]:
        graph = self.source.graph
        outputs: dict[Slot, dict[Node, None]] = defaultdict(dict)
        for reader in [*self.slots, *self.for_torch, graph.output_node()]:
            for base in self._bases(reader):
                if base in self.slots and self.slots[base] != self.slots.get(reader):
                    outputs[self.slots[base]][base] = None

        kernels = {}
        position = {node: at for at, node in enumerate(graph.nodes)}
        for slot, results in outputs.items():
            inside: set[Node] = set()
            inputs: set[Node] = set()
            waiting = list(results)
            while waiting:
                node = waiting.pop()
                if node in inside or self.sizes.knows(node.meta.get("val")):
                    continue
                if node in self.views or self.slots.get(node) == slot:
                    inside.add(node)
                    waiting += node.all_input_nodes
                else:
                    inputs.add(node)
            nodes, given = (sorted(each, key=position.__getitem__) for each in (inside, inputs))
            kernels[slot] = Kernel(
                self.translator, given, nodes, [*results], self.weights, slot[1], self.scheduling
            )
        return kernels

    def module(self) -> torch.fx.GraphModule:
        """The graph with a call in place of each kernel's nodes."""
        graph, made = torch.fx.Graph(), {}
        for node in self.source.graph.find_nodes(op="placeholder"):
            made[node] = graph.node_copy(node)
        sizes = tuple(
            made[node] if d is None else graph.call_method("size", (made[node], d))
            for node, d in self.sizes.sources.values()
        )

        def call(function: Callable[..., Any], *arguments: Any) -> Node:
            def tenter(*given: Any) -> Any:  # a graph wants a function with a name
                return function(*given)

            return graph.call_function(tenter, arguments)

        def value_of(node: Node) -> Node:
            if node not in made and self.sizes.knows(node.meta.get("val")):
                formula = formula_of(node.meta["val"])
                made[node] = call(functools.partial(size_at, formula, [*self.sizes.sources]), sizes)
            elif node not in made:
                made[node] = graph.node_copy(node, value_of)
            return made[node]

        steps: list[tuple[int, Any]] = [
            (turn, kernel) for (turn, _), kernel in self._kernels().items()
        ]
        steps += [(self.turns[node], node) for node in self.for_torch]
        for _, step in sorted(steps, key=operator.itemgetter(0)):
            if isinstance(step, Node):
                value_of(step)
                continue
            results = call(step, sizes, [value_of(node) for node in step.inputs])
            for at, node in enumerate(step.outputs):
                made[node] = graph.call_function(operator.getitem, (results, at))
        graph.node_copy(self.source.graph.output_node(), value_of)
        return torch.fx.GraphModule(self.source, graph)


def size_at(formula: Any, symbols: list[Any], values: tuple[int, ...]) -> int:
    """The value of a formula of the sizes."""
    return int(evaluate(formula, dict(zip(symbols, values))))
