"""Copies a Keras model with other activations, all of which are part of its configuration."""

from collections import defaultdict
from typing import Any

import keras
from keras import layers, tree

from selfgate import Activation
from selfgate.keras import layers as own_layers
from selfgate.keras.functions import graph_of
from selfgate.keras.program import has_activation
from selfgate.keras.reading import Reading, inner_activations
from selfgate.sites import Choice

# Keras's "leaky_relu" has a slope of 0.2, and its name for the tanh GELU cannot be saved.
KERAS_NAMES = {
    **{
        Activation(name): name
        for name in ["silu", "gelu", "mish", "relu", "relu6", "sigmoid", "tanh", "softplus"]
    },
    Activation("hardswish"): "hard_silu",
    Activation("hardsigmoid"): "hard_sigmoid",
}


def layer_for(f: Activation, **options: Any) -> Any:
    """One of Keras's own where there is one, so that the model needs no selfgate."""
    if f in KERAS_NAMES:
        return layers.Activation(KERAS_NAMES[f], **options)
    if f.name == "leaky_relu":
        return layers.LeakyReLU(f.parameters["slope"], **options)
    return own_layers.Activation(f.name, **f.parameters, **options)


def _from_config(layer: Any, **changes: Any) -> Any:
    """Users' own classes and functions need not be registered, as they are at hand."""
    inner = layer._flatten_layers()
    objects = [*map(type, inner), *(vars(each).get("activation") for each in inner)]
    with keras.saving.custom_object_scope(
        {x.__name__: x for x in objects if hasattr(x, "__name__")}
    ):
        return type(layer).from_config(layer.get_config() | changes)


class Replacement:
    """`model` is the copy, and `clones` has its layer for each of the original's."""

    def __init__(self, seen: Reading, choice: Choice) -> None:
        self._seen = seen
        self._new = {seen.found[k].output: (seen.found[k], new) for k, new in choice.items()}
        self.clones: dict[Any, Any] = {}
        for position in choice:
            if seen.found[position].wrapped:
                name = seen.sites[position].name
                raise ValueError(f"site '{name}' is a scaled or shifted activation")
        self._whole: dict[Any, Activation] = {}
        self._built_in: dict[Any, Activation | None] = {}
        self.model = self._same_structure() if self._plan_by_layer() else self._flat()
        for layer, clone in self.clones.items():
            if layer not in self._whole and clone is not layer:
                self._finish(layer, clone)

    def _plan_by_layer(self) -> bool:
        """Whether each site is a whole layer or built into one, with one wish for all its calls."""
        numbers, left = self._seen.numbers, set(self._new) - set(self._seen.hidden)
        wishes = defaultdict(set)
        for layer, inputs, outputs in self._seen.program.calls:
            site, new = self._new.get(numbers[outputs[0]], (None, None))
            is_all = site and [site.input] == [numbers[slot] for slot in inputs]
            is_end = site and has_activation(layer) and len(site.nodes) == 1
            if site and isinstance(layer, layers.Layer) and (is_all or is_end):
                left.discard(site.output)
                wishes[layer].add(new)
            else:
                wishes[layer].add(None)
        if left or graph_of(self._seen.program.model) is None or max(map(len, wishes.values())) > 1:
            return False
        for layer, (new,) in wishes.items():
            if new:
                (self._built_in if has_activation(layer) else self._whole)[layer] = new
        return True

    def _clone(self, layer: Any, **changes: Any) -> Any:
        stateless = not isinstance(layer, layers.Layer) or isinstance(layer, layers.Lambda)
        if stateless and layer not in self._whole:
            return layer
        if layer in self._built_in:
            new = self._built_in[layer]
            changes["activation"] = new and (KERAS_NAMES.get(new) or layer_for(new))
        if layer not in self.clones:
            self.clones[layer] = (
                layer_for(self._whole[layer], name=layer.name, dtype=layer.dtype_policy)
                if layer in self._whole
                else _from_config(layer, **changes)
            )
        return self.clones[layer]

    def _same_structure(self) -> Any:
        return keras.models.clone_model(
            self._seen.program.model, clone_function=self._clone, recursive=True
        )

    def _flat(self) -> Any:
        """One Functional model of the steps, as a subclass would forget the swap when loaded."""
        seen, program = self._seen, self._seen.program
        inputs = tree.map_structure(
            lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name),
            program.symbolic_inputs,
        )
        values = dict(zip(program.inputs, tree.flatten(inputs), strict=True))
        slots = {number: slot for slot, number in seen.numbers.items()}
        inside = {n for site, _ in self._new.values() if site.sealed for n in site.nodes}
        names: set[str] = set()
        for step in program.steps:
            number = seen.numbers[step.outputs[0]]
            name = step.path.replace("/", "_") or "body"
            while name in names:
                name += "_next"
            args: Any
            if number in self._new:
                site, new = self._new[number]
                made = layer_for(new, name=name, dtype=step.outputs[0].dtype)(
                    values[slots[site.input]]
                )
                for multiplier in site.multipliers:
                    made = keras.ops.multiply(made, values[slots[multiplier]])
            elif number in inside:
                continue
            else:
                args, kwargs = step.filled(values)
                made = self._operation_for(step, name)(*args, **kwargs)
            names.add(name)
            values.update(zip(step.outputs, tree.flatten(made), strict=False))
        outputs = tree.pack_sequence_as(
            program.symbolic_outputs, [values[x] for x in program.outputs]
        )
        return keras.Model(inputs, outputs, name=program.model.name)

    def _operation_for(self, step: Any, name: str) -> Any:
        operation = step.operation
        if has_activation(operation):
            self._built_in[operation] = None
        if isinstance(operation, layers.Layer):
            return self._clone(operation, name=name)
        if step.host is not None:
            return layers.Activation(operation, name=name, dtype=step.host.dtype_policy)
        owner = step.within and step.within[-1]
        if owner and (owner._trainable_variables or owner._non_trainable_variables):
            raise ValueError(
                f"cannot rewrite the model around '{owner.name}', which computes with weights of "
                "its own; give the activations layers of their own, outside any subclass"
            )
        return operation

    def _finish(self, layer: Any, clone: Any) -> None:
        clone.trainable = layer.trainable
        clone.set_weights(layer.get_weights())
        wishes = {self._seen.hidden.get(number): new for number, (_, new) in self._new.items()}
        holders = inner_activations(layer)
        if wishes.keys().isdisjoint(holders):
            return
        for holder, copy in zip(holders, inner_activations(clone), strict=True):
            if new := wishes.get(holder):
                copy.activation = keras.activations.get(KERAS_NAMES.get(new) or layer_for(new))

        def spelled(whole: Any) -> list[Any]:
            return [keras.activations.serialize(x.activation) for x in inner_activations(whole)]

        if spelled(_from_config(clone)) != spelled(clone):
            raise ValueError(
                f"cannot swap inside '{layer.name}': its code does not run on symbolic tensors, "
                "and its configuration does not hold the activation"
            )
