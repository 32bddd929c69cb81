"""Carries out the analysis's plans for spellings and folds."""

import ast
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from selfgate import Activation
from selfgate._core.adapters import Fold, Line, Site
from selfgate.onnx.editor import Editor, Names, broadcastable
from selfgate.onnx.files import Model
from selfgate.onnx.prepare import with_opset
from selfgate.onnx.protos import RESIZE_NAMES_ITS_GRID, attributes_of, opset_of
from selfgate.onnx.target import Target
from selfgate.onnx.translate import Scope, scopes_of

Changes = Counter[str]


def _plan(scope: Scope, target: Target, opset: int) -> list[tuple[Site, int]]:
    chosen = target.core.plan_spellings(scope.graph, scope.sites, opset)
    return [(site, index) for site, index in zip(scope.sites, chosen, strict=True) if index >= 0]


def _may_shrink(scopes: Sequence[Scope]) -> bool:
    """The first Resize picks its nearest pixel in one way when it grows and in another when it
    shrinks, which no later one does."""
    return any(
        node.input[1] not in scope.tensors or scope.array(node.input[1]).min() < 1
        for scope in scopes
        if opset_of(scope.model.proto) < RESIZE_NAMES_ITS_GRID
        for node in scope.nodes
        if node.op_type == "Resize" and attributes_of(node).get("mode") != b"linear"
    )


def raise_opset(model: Model, target: Target, changes: Changes) -> Model:
    """As far as the target's best spellings need, if ONNX can convert the model."""
    now = opset_of(model.proto)
    if target.raises_opset_to <= now:
        return model
    scopes = list(scopes_of(model))
    plans = [_plan(scope, target, target.raises_opset_to) for scope in scopes]
    needed = max((target.versions[index] for plan in plans for _, index in plan), default=0)
    raised = with_opset(model, needed) if needed > now and not _may_shrink(scopes) else None
    if raised:
        changes[f"opset {now} → {needed}"] += 1
    return raised or model


def write_site(editor: Editor, site: Site, f: Activation, spelling: ast.expr) -> None:
    scope = editor.scope
    editor.dtype = scope.dtype(scope.name_of[site.output])
    values = {"x": editor.line(scope.name_of[site.input], site.before), **f.parameters}
    if site.beta.values and f == site.activation:
        values["beta"] = broadcastable(site.beta)
    y = editor.line(editor.spell(spelling, values), site.after)
    for move in site.moves:
        y = editor.repeat(scope.node(move), y)
    for multiplier in site.multipliers:
        y = editor.op("Mul", y, scope.name_of[multiplier])
    editor.replace(site.output, y)


def respell(model: Model, target: Target, changes: Changes) -> None:
    names = Names(model)
    for scope in scopes_of(model):
        editor = Editor(scope, names)
        for site, index in _plan(scope, target, opset_of(model.proto)):
            write_site(editor, site, site.activation, target.spellings[index])
            old = " ".join(scope.graph.labels_of(site))
            changes[f"{site.activation.name}: {old} → {' '.join(target.ops[index])}"] += 1
        for gate in scope.graph.find_residual_gates(scope.sites):
            editor.dtype = scope.dtype(scope.name_of[gate.sum])
            raised = editor.op("Add", scope.name_of[gate.gate], 1)
            editor.replace(gate.sum, editor.op("Mul", scope.name_of[gate.x], raised))
            changes["x + x·gate → x·(gate + 1)"] += 1
        editor.commit()


def _write_what_is_left(editor: Editor, fold: Fold) -> None:
    scope, left = editor.scope, fold.left
    x = scope.name_of[fold.input]
    if fold.into_producer.steps:
        if not left.steps:
            return editor.take_over(scope.node(fold.input), fold.output)
        x = editor.rename(scope.node(fold.input))
    if fold.left_as_norm:
        numbers = (left.scale.values, left.shift.values, 0.0, 1.0)
        x = editor.op(
            "BatchNormalization",
            x,
            *(np.resize(each, fold.channels) for each in numbers),
            epsilon=1e-12,
        )
    else:
        x = editor.line(x, left)
    return editor.replace(fold.output, x, same_value=not fold.into_consumers.steps)


def fold(model: Model, target: Target, changes: Changes) -> None:
    names = Names(model)
    for scope in scopes_of(model):
        editor = Editor(scope, names)
        lines: defaultdict[int, dict[str, Line]] = defaultdict(dict)
        for each in target.core.plan_folds(scope.graph, scope.sites, editor.gain_of):
            editor.dtype = scope.dtype(scope.name_of[each.output])
            _write_what_is_left(editor, each)
            if each.into_producer.steps:
                lines[each.input]["output"] = each.into_producer
            for consumer in each.consumers if each.into_consumers.steps else ():
                lines[consumer]["input"] = each.into_consumers
            changes["scale and shift ops folded or merged"] += each.removed
        for number, sides in lines.items():
            layer = scope.layers[number]
            editor.dtype = scope.dtype(layer.node.input[1])
            weights = editor.weights(layer)
            for side, line in sides.items():
                take = weights.take_input_line if side == "input" else weights.take_output_line
                take(np.array(line.scale.values), np.array(line.shift.values))
            editor.set_weights(layer, weights)
        editor.commit()
