"""A Keras model as a flat list of steps, which can be run one by one on any back end."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import KerasTensor, layers, tree

from selfgate.keras.functions import graph_of, is_keras_own, symbolic_like, traced

# Their `activation` is the last thing that they do.
WITH_ACTIVATION = (
    layers.Dense, layers.EinsumDense, layers.DepthwiseConv1D, layers.DepthwiseConv2D,
    layers.SeparableConv1D, layers.SeparableConv2D, layers.Conv1D, layers.Conv2D, layers.Conv3D,
    layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose,
)  # fmt: skip


@dataclass(eq=False)
class Slot:
    """One value of the program."""

    shape: tuple[int | None, ...]
    dtype: str


@dataclass(eq=False)
class Step:
    operation: Any
    path: str
    arguments: Any  # (args, kwargs), with a Slot for each tensor.
    outputs: list[Slot]
    within: tuple[Any, ...]  # The layers whose own code it comes from.
    host: Any = None  # The layer that this activation is built into.
    inputs: list[Slot] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = [leaf for leaf in tree.flatten(self.arguments) if isinstance(leaf, Slot)]

    def filled(self, values: dict[Slot, Any]) -> Any:
        return tree.map_structure(lambda x: values[x] if isinstance(x, Slot) else x, self.arguments)


def has_activation(layer: Any) -> bool:
    return type(layer) in WITH_ACTIVATION and layer.activation not in (
        None,
        keras.activations.linear,
    )


@contextmanager
def _without_activation(layer: Any) -> Iterator[None]:
    activation = layer.activation
    vars(layer)["activation"] = None
    try:
        yield
    finally:
        vars(layer)["activation"] = activation


def _slots_for(tensors: Any) -> list[Slot]:
    return [Slot(tuple(x.shape), x.dtype) for x in tree.flatten(tensors) if x is not None]


class Program:
    def __init__(self, model: Any, example: Any = None) -> None:
        if not isinstance(model, layers.Layer):
            raise TypeError(f"the model is a {type(model).__name__}, and no Keras 3 model")
        if not model.built:
            raise ValueError("the model has no weights yet; call it once first")
        self.model, self._graph = model, graph_of(model)
        if self._graph is None and example is None:
            raise ValueError("a subclassed model needs an example")
        self.symbolic_inputs = symbolic_like(example) if self._graph is None else self._graph.input
        self.inputs = _slots_for(self.symbolic_inputs)
        self.steps: list[Step] = []
        # Each call that the model's configuration shows: the layer, its inputs and its outputs.
        self.calls: list[tuple[Any, list[Slot], list[Slot]]] = []
        self.symbolic_outputs = model.compute_output_spec(self.symbolic_inputs)
        arguments: Any = (tree.pack_sequence_as(self.symbolic_inputs, self.inputs),), {}
        self.outputs = self._add(model, "", arguments, self.symbolic_outputs, ())
        self._last_use = {slot: step for step in self.steps for slot in step.inputs}

    def _add(
        self, operation: Any, path: str, arguments: Any, outputs: Any, within: tuple[Any, ...]
    ) -> list[Slot]:
        step = Step(operation, path, arguments, _slots_for(outputs), within)
        if (graph := graph_of(operation)) is not None:
            return self._add_graph(graph, step, within)
        if isinstance(operation, layers.Layer) and not is_keras_own(operation):
            graph = traced(
                operation, step.filled({x: KerasTensor(x.shape, x.dtype) for x in step.inputs})
            )
        if graph is not None:
            results = self._add_graph(graph, step, (*within, operation))
        else:
            self.steps.append(step)
            results = step.outputs
        if has_activation(operation):
            results = _slots_for(outputs)
            arguments = (step.outputs[0],), {}
            self.steps.append(
                Step(operation.activation, path, arguments, results, within, operation)
            )
        if not within and operation is not self.model:
            self.calls.append((operation, step.inputs, results))
        return results

    def _add_graph(self, graph: Any, call: Step, within: tuple[Any, ...]) -> list[Slot]:
        slots = dict(zip(map(id, graph.inputs), call.inputs, strict=False))
        training = call.arguments[1].get("training")
        for _, nodes in sorted(graph._nodes_by_depth.items(), reverse=True):
            for node in (node for node in nodes if not node.is_input):
                operation, path = node.operation, call.path
                args, kwargs = node.arguments.fill_in(slots)
                if _takes_training(operation, kwargs):
                    kwargs = {**kwargs, "training": training}
                # Keras takes an explicit None to mean that the outer value must not be passed on.
                kwargs = {
                    key: x for key, x in kwargs.items() if (key, x is None) != ("training", True)
                }
                # An op that a layer's own code calls has no name of the user's choosing.
                if isinstance(operation, layers.Layer) or call.operation not in within:
                    path = f"{path}/{operation.name}".lstrip("/")
                results = self._add(operation, path, (args, kwargs), node.outputs, within)
                slots.update(zip(map(id, node.outputs), results, strict=False))
        return [slots[id(output)] for output in graph.outputs]

    def tensors_of(self, example: Any) -> list[Any]:
        if self._graph is not None:
            return list(self._graph._standardize_inputs(example))
        pairs = zip(tree.flatten(example), self.inputs, strict=True)
        return [keras.ops.convert_to_tensor(x, slot.dtype) for x, slot in pairs]

    def run(
        self,
        example: Any,
        training: bool = False,
        visit: Callable[[Slot, Any], Any] = lambda _, value: value,
        before: Callable[[Step, Any], None] = lambda *_: None,
    ) -> Any:
        """`visit` sees each value, and gives the one to go on with. `before` sees steps' inputs."""
        pairs = zip(self.inputs, self.tensors_of(example), strict=True)
        values = {slot: visit(slot, x) for slot, x in pairs}
        for step in self.steps:
            args, kwargs = step.filled(values)
            if _takes_training(step.operation, kwargs):
                kwargs["training"] = training
            before(step, values[step.inputs[0]])
            with ExitStack() as stack:
                if has_activation(step.operation):
                    stack.enter_context(_without_activation(step.operation))
                results = tree.flatten(step.operation(*args, **kwargs))
            for slot, x in zip(step.outputs, (x for x in results if x is not None), strict=True):
                values[slot] = visit(slot, x)
            for slot in step.inputs:
                if self._last_use[slot] is step and slot not in self.outputs:
                    values.pop(slot, None)
        return tree.pack_sequence_as(self.symbolic_outputs, [values[x] for x in self.outputs])


def _takes_training(operation: Any, kwargs: dict[str, Any]) -> bool:
    return getattr(operation, "_call_has_training_arg", False) and kwargs.get("training") is None
