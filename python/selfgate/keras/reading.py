"""Describes a Keras model to the analysis, and finds its sites."""

from numbers import Real
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from selfgate import Activation, graphs
from selfgate._core.adapters import Graph, Op, Role
from selfgate.graphs import BINARY, F32_EPSILON, UNARY
from selfgate.keras.functions import activation_of, is_keras_own
from selfgate.keras.program import WITH_ACTIVATION, Program, Slot, Step
from selfgate.sites import Site, name_sites

ROLES = {
    WITH_ACTIVATION: Role.LAYER,
    (layers.MultiHeadAttention, layers.RNN): Role.LAYER,
    (layers.BatchNormalization, layers.GroupNormalization): Role.CHANNEL_NORM,
    (
        layers.LayerNormalization,
        layers.RMSNormalization,
        layers.UnitNormalization,
    ): Role.FEATURE_NORM,
    (layers.Dropout, layers.GaussianDropout, layers.GaussianNoise): Role.DROPOUT,
}
BLENDS = ("pooling", "concatenate", "flatten", "reshape", "upsampling")


def inner_activations(layer: Any) -> list[Any]:
    """The layers inside one whose code cannot be followed that hold an activation."""
    if not isinstance(layer, layers.Layer) or type(layer) in (*WITH_ACTIVATION, layers.Activation):
        return []
    return [each for each in layer._flatten_layers() if callable(vars(each).get("activation"))]


class Reading:
    def __init__(self, model: Any, example: Any = None) -> None:
        self.program = Program(model, example)
        self.graph = Graph()
        self.numbers: dict[Slot, int] = {}
        self.step_of: dict[int, Step] = {}
        self.shapes: dict[int, tuple[int | None, ...]] = {}
        # By the node of a site whose values cannot be seen, the layer that holds its activation.
        self.hidden: dict[int, Any] = {}
        self._known: dict[int, Activation | None] = {}
        for slot in self.program.inputs:
            self._keep(slot, self.graph.add(Op.OPAQUE, []), Role.INPUT)
        for step in self.program.steps:
            self._add(step)
        for slot in self.program.outputs:
            self.graph.mark_escaping(self.numbers[slot])
        self.found = self.graph.find_sites()
        paths = [self.step_of[site.output].path for site in self.found]
        self.sites = name_sites(self.graph, self.found, paths, self.shapes)

    def _keep(self, slot: Slot, number: int, role: Role, axis: int = -1) -> None:
        self.numbers[slot], self.shapes[number] = number, slot.shape
        self.graph.describe(number, role, axis, slot.dtype == "float16")

    def _add(self, step: Step) -> None:
        operation, first = step.operation, len(self.graph)
        label = getattr(operation, "__name__", type(operation).__name__)
        number = self._elementwise(step, label) if len(step.outputs) == 1 else None
        if number is None:
            self._add_hidden(operation)
            op = Op.BLEND if any(word in label.lower() for word in BLENDS) else Op.OPAQUE
            sources = [self.numbers[slot] for slot in step.inputs]
            if type(operation) is layers.BatchNormalization:
                op, sources = Op.NORM, sources[:1]
            number = self.graph.add(op, sources, label)
        role = next((role for kinds, role in ROLES.items() if isinstance(operation, kinds)), None)
        role = role or (Role.REDUCTION if label in ("Mean", "Sum", "Var", "Std") else Role.OTHER)
        axis = 1 if getattr(operation, "data_format", "") == "channels_first" else -1
        for slot in step.outputs:
            own = number if len(step.outputs) == 1 else self.graph.add(Op.OPAQUE, [number], label)
            self._keep(slot, own, role, axis)
        self.step_of.update(dict.fromkeys(range(first, len(self.graph)), step))

    def _add_hidden(self, operation: Any) -> None:
        for holder in inner_activations(operation):
            if f := self._activation(holder.activation):
                x = self.graph.add(Op.OPAQUE, [])
                number = self.graph.add_activation(f, x, type(holder).__name__, F32_EPSILON)
                self.hidden[number], self.shapes[number] = holder, ()

    def _activation(self, operation: Any, shape: tuple[int | None, ...] = (None, 4)) -> Any:
        function = operation.activation if type(operation) is layers.Activation else operation
        if id(function) not in self._known:
            is_layer = isinstance(function, keras.Operation)
            stateful = isinstance(function, layers.Layer) and function.variables
            # `call` itself does not cast to a mixed-precision dtype.
            self._known[id(function)] = (
                None if stateful else activation_of(function.call if is_layer else function, shape)
            )
        return self._known[id(function)]

    def _operand(self, value: Any) -> int:
        if isinstance(value, Slot):
            return self.numbers[value]
        array = np.asarray(ops.convert_to_numpy(value) if ops.is_tensor(value) else value, float)
        return graphs.add_constant(self.graph, array)

    def _elementwise(self, step: Step, label: str) -> int | None:
        if not step.outputs[0].dtype.startswith(("float", "bfloat")):
            return None
        operation, (args, kwargs) = step.operation, step.arguments
        name = label.lower() if is_keras_own(operation) else ""
        operands = tree.flatten(args)
        op = {1: UNARY, 2: BINARY}.get(len(operands), {}).get(name)
        if op is not None:
            return self.graph.add(op, list(map(self._operand, operands)), label, F32_EPSILON)
        if len(step.inputs) != 1 or len(operands) != 1:
            return None
        x = self.numbers[step.inputs[0]]
        if name == "square":
            return self.graph.add(Op.MUL, [x, x], label, F32_EPSILON)
        if name == "clip":
            bounds = operation.x_min, operation.x_max
            if all(isinstance(bound, Real) for bound in bounds):
                return graphs.add_clip(self.graph, x, *bounds, label, F32_EPSILON)
        same_shape = step.inputs[0].shape == step.outputs[0].shape
        plain = same_shape and all(value is None or value is False for value in kwargs.values())
        f = self._activation(operation, step.inputs[0].shape) if plain else None
        return self.graph.add_activation(f, x, label, F32_EPSILON) if f else None


def inspect(model: Any, example: Any = None) -> list[Site]:
    """Every call of an activation. Only a subclassed model needs the example."""
    return Reading(model, example).sites
