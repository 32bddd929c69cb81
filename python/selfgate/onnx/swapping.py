"""`selfgate swap`."""

import math
from typing import Any

from onnx import TensorProto, numpy_helper

from selfgate import Activation, repair
from selfgate._core import adapters
from selfgate.errors import CheckFailed
from selfgate.onnx.comparison import check
from selfgate.onnx.data import Images, Shapes
from selfgate.onnx.editor import Editor, Names
from selfgate.onnx.feeds import feeds_for
from selfgate.onnx.files import Model, Source, load, output_for
from selfgate.onnx.holdout import Holdout
from selfgate.onnx.inspection import sites_of
from selfgate.onnx.layers import Layer
from selfgate.onnx.optimization import rewritten
from selfgate.onnx.prepare import prepare, restore_interface
from selfgate.onnx.protos import opset_of
from selfgate.onnx.rewrite import write_site
from selfgate.onnx.runtime import ALL_THREADS, Session, milliseconds
from selfgate.onnx.stepper import Stepper
from selfgate.onnx.target import load_target
from selfgate.onnx.translate import Scope, scopes_of
from selfgate.onnx.trial import Trial
from selfgate.repair import Repair
from selfgate.sites import Choice, Where, choose_some
from selfgate.swapping import REPORTING, WHOLE, Outcome, require_budget, swap_and_repair
from selfgate.terminal import progress

SPELLING_SAMPLES = 4


def _for_repair(layer: Layer, editor: Editor) -> repair.Layer:
    attributes, ones = layer.attributes, [1] * len(layer.kernel_shape)
    same = attributes.get("auto_pad", b"").decode().lower().partition("same_")[2]
    padding = same or attributes.get("pads", [0] * len(ones))[: len(ones)]
    strides, dilations = attributes.get("strides", ones), attributes.get("dilations", ones)
    return repair.Layer(
        editor.weights(layer), layer.can_have_bias, layer.kernel_shape, strides, dilations, padding
    )


class OnnxSwapper:
    """Works on the model after its exact rewrite, where layers and sites are next to each other."""

    def __init__(self, original: Model, holdout: Holdout | None) -> None:
        self._target = load_target("onnxruntime")
        self._base = prepare(rewritten(original, self._target)[0])
        self._holdout = holdout
        self._scopes = list(scopes_of(self._base))
        self.sites = [site for scope in self._scopes for site in sites_of(scope)]

    def plain(self, choice: Choice) -> Model:
        model, first = self._base.copy(), 0
        names = Names(model)
        for scope in scopes_of(model):
            editor = Editor(scope, names)
            for position, site in enumerate(scope.sites, first):
                if position not in choice:
                    continue
                if site.rounded:
                    raise ValueError(
                        f"site '{self.sites[position].name}' is quantized; swap the float model"
                    )
                # Runtimes have little but arithmetic in f64.
                is_double = scope.dtype(scope.name_of[site.output]) == TensorProto.DOUBLE
                target = load_target("portable") if is_double else self._target
                best = target.core.best(choice[position], False, opset_of(model.proto))
                write_site(editor, site, choice[position], target.spellings[best])
            editor.commit()
            first += len(scope.sites)
        return model

    def measure(self, model: Model, part: slice) -> dict[str, adapters.Fidelity]:
        assert self._holdout
        return self._holdout.measure(model, part)

    def repaired(self, choice: Choice) -> tuple[Model, dict[int, tuple[float, float]]]:
        """Sites in subgraphs stay plain."""
        teacher = self._scopes[-1]
        first = len(self.sites) - len(teacher.sites)
        chosen = {
            position: teacher.sites[position - first] for position in choice if position >= first
        }
        plan = teacher.graph.plan_repair(list(chosen.values()))
        outputs = {number: teacher.name_of[number] for number in Repair.layers_in(plan)}
        model = self.plain(choice)
        layers = self._own_weights(model, outputs)
        work = Repair(
            plan, layers, [(site.activation, choice[position]) for position, site in chosen.items()]
        )
        if outputs:
            self._walk(work, Scope(model, model.proto.graph), outputs)
        positions = list(chosen)
        return model, {positions[index]: pair for index, pair in work.site_sqnr_db.items()}

    @staticmethod
    def _own_weights(model: Model, outputs: dict[int, str]) -> dict[int, repair.Layer]:
        """Gives each layer weights and a bias of its own, which can then be overwritten."""
        scope = Scope(model, model.proto.graph)
        editor, layers = Editor(scope, Names(model)), {}
        by_output = {layer.node.output[0]: layer for layer in scope.layers.values()}
        for number, name in outputs.items():
            layers[number] = _for_repair(by_output[name], editor)
            editor.dtype = scope.dtype(by_output[name].node.input[1])
            editor.set_weights(by_output[name], layers[number].weights)
        editor.commit()
        return layers

    def _walk(self, work: Repair, student: Scope, outputs: dict[int, str]) -> None:
        assert self._holdout
        feeds, teacher = self._holdout.fitting, Session(self._base, outputs.values(), ALL_THREADS)
        own = {student.name_of[number]: number for number in student.layers}
        largest = max(
            value.nbytes
            for value in (*feeds[0].values(), *map(teacher(feeds[0]).__getitem__, outputs.values()))
        )
        chunks = min(len(feeds), math.ceil(len(feeds) * largest / repair.CHUNK_BYTES))
        for start in range(chunks):
            chunk = list(feeds[start::chunks])
            for values in progress(map(teacher, chunk), f"Reading part {start + 1} of {chunks}"):
                for number, name in outputs.items():
                    work.observe(number, values[name], len(chunk))
            stepper = Stepper(student, chunk)
            for number, name in progress(
                outputs.items(), f"Repairing on part {start + 1} of {chunks}"
            ):
                layer = student.layers[own[name]]
                weights, line = work.refit(number, stepper.input_of(student.index_of[own[name]]))
                if line:
                    weights.take_output_line(*line)
                for constant, array in zip(
                    layer.node.input[1:], layer.stored(weights), strict=True
                ):
                    stored = numpy_helper.from_array(
                        array.astype(student.array(constant).dtype), constant
                    )
                    student.tensors[constant].CopyFrom(stored)


def swap(
    model: Source,
    output: Source,
    to: str | Activation,
    data: Any = None,
    where: Where = None,
    budget: float | None = None,
    plain: bool = False,
    target: Source = "onnxruntime",
    shapes: Shapes | None = None,
    images: Images | None = None,
) -> dict[str, Any]:
    """Changes activations, and repairs the model from `data`. `plain` skips the repair."""
    new, chosen_target, original = Activation(to), load_target(target), load(model)
    if data is None and not plain:
        raise ValueError("a swap needs --data to repair the model; --plain swaps without a repair")
    if plain and budget is not None:
        raise ValueError("--budget measures repaired swaps, so it cannot go with --plain")
    with output_for(original, output, data, target) as destination:
        holdout = None if data is None else Holdout(original, data, shapes, images)
        swapper = OnnxSwapper(original, holdout)
        choice = choose_some(swapper.sites, new, where)
        outcome = (
            Outcome(swapper.plain(choice), choice)
            if plain
            else swap_and_repair(swapper, choice, budget)
        )
        result, _, warnings = rewritten(outcome.model, chosen_target)
        warnings += restore_interface(result, original)
        written = load(destination.stage(result).path)
        sessions = {"before": Session(original), "after": Session(written)}
        feeds = (
            holdout.held_back if holdout else feeds_for(sessions["before"], None, shapes, images)
        )
        spelled = check(Session(outcome.model), sessions["after"], Trial(feeds[:SPELLING_SAMPLES]))
        if spelled.differences:
            raise CheckFailed(
                f"spelling the model for {chosen_target.name} changes {spelled.differences[0]}"
            )
        if holdout:
            part = WHOLE if budget is None else REPORTING
            outcome.measured[outcome.kept] = holdout.measure(written, part)
        if budget is not None:
            require_budget(outcome.measured[outcome.kept], budget)
        times = milliseconds(sessions, feeds[0])
        destination.commit()
    return {
        "written": str(output),
        **outcome.report(swapper.sites),
        "milliseconds": times,
        "warnings": warnings,
        **(holdout.facts if holdout else {}),
    }
