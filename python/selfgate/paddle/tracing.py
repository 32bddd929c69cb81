"""A Paddle model's static program, with the call of a layer that each op comes from."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle
from paddle.utils import flatten, map_structure

from selfgate.sites import held_by


@dataclass(eq=False)
class Call:
    """One call of a layer. Values go by their ids."""

    paths: list[str]  # Those by which its caller holds the layer.
    layer: Any
    parent: "Call | None"
    inputs: list[str]
    outputs: list[str] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.paths[0]

    def lineage(self) -> list["Call"]:
        return [*(self.parent.lineage() if self.parent else []), self]


def layers_of(model: Any) -> dict[str, Any]:
    """A shared layer is there by each of its paths."""
    return dict(model.named_sublayers(include_self=True, remove_duplicate=False))


def arguments_of(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    example = dict(example) if isinstance(example, Mapping) else example
    example = map_structure(
        lambda x: paddle.to_tensor(x) if isinstance(x, np.ndarray | paddle.Tensor) else x, example
    )
    if isinstance(example, dict):
        return (), example
    return example if isinstance(example, tuple) else (example,), {}


def _ids(values: Any) -> list[str]:
    return [x.id for x in flatten(values) if isinstance(x, paddle.pir.Value)]


class Trace:
    """It converts a copy in evaluation mode, as to_static rewrites the layers that it meets."""

    def __init__(self, model: Any, example: Any) -> None:
        if not isinstance(model, paddle.nn.Layer):
            raise TypeError(f"the model is a {type(model).__name__}, and no paddle.nn.Layer")
        twin = copy.deepcopy(model)
        twin.eval()
        self.calls: list[Call] = []
        self._stack: list[Call] = []
        # By the id of an op, the call that the ops after it come from.
        self._turns: dict[int, Call | None] = {}
        self._paths: dict[Any, list[str]] = defaultdict(list)
        for path, layer in layers_of(twin).items():
            self._paths[layer].append(path)
        self._originals = layers_of(model)
        for layer in self._paths:
            layer.register_forward_pre_hook(self._enter)
            layer.register_forward_post_hook(self._leave)

        def forward(args: Any, kwargs: Any) -> Any:
            return twin(*args, **kwargs)

        static = paddle.jit.to_static(forward, full_graph=True)
        try:
            self._program = static.get_concrete_program(*arguments_of(example))[0]
        except Exception as error:  # Its exceptions share no narrower base.
            raise ValueError(f"Paddle cannot make a static graph of the model: {error}") from error
        self.weights = {x.name: x for x in (*twin.parameters(), *twin.buffers())}
        self.outputs = _ids(self._program.outputs)
        self.ops: list[tuple[Any, Call | None]] = []
        call = None
        for op in self._program.main_program.global_block().ops:
            self.ops.append((op, call))
            call = self._turns.get(op.id(), call)

    @paddle.jit.marker.unified
    def _enter(self, layer: Any, inputs: Any) -> None:
        parent = self._stack[-1] if self._stack else None
        paths = held_by(parent.path if parent else "", self._paths[layer])
        self.calls.append(Call(paths, self._originals[paths[0]], parent, _ids(inputs)))
        self._stack.append(self.calls[-1])
        self._turn()

    @paddle.jit.marker.unified
    def _leave(self, _layer: Any, _inputs: Any, output: Any) -> None:
        self._stack.pop().outputs = _ids(output)
        self._turn()

    def _turn(self) -> None:
        latest = paddle.static.default_main_program().global_block().back()
        self._turns[latest.id()] = self._stack[-1] if self._stack else None
