"""The changes that make up a swap, as plain data that each module keeps and a file can hold.

`docs/keeping.md` lists the kinds. Making one needs no example.
"""

import copy
import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from selfgate import Activation
from selfgate.torch import marking, modules, redirecting, retracing, rewriting
from selfgate.torch.native import Function
from selfgate.torch.outline import HOOKS, activation_of, function_of, is_stateless, twin_of

Edit = dict[str, Any]
RECORD = "_selfgate_edits"

WITH_INPLACE = {
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu": nn.LeakyReLU,
}
WITHOUT_INPLACE: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "softplus": nn.Softplus, "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
}  # fmt: skip


def module_for(f: Activation, inplace: bool = False) -> nn.Module:
    """One of PyTorch's own where there is one, so that the model needs no selfgate."""
    if f.name in WITH_INPLACE:
        return WITH_INPLACE[f.name](*f.parameters.values(), inplace=inplace)
    if f == Activation("hardsigmoid"):
        return nn.Hardsigmoid(inplace)
    return (
        WITHOUT_INPLACE[f.name]()
        if f.name in WITHOUT_INPLACE and not inplace
        else modules.Activation(f.name, inplace, **f.parameters)
    )


def spelled(f: Activation) -> dict[str, Any]:
    return {"name": f.name, **f.parameters}


def activation(spelling: Mapping[str, Any]) -> Activation:
    return Activation(spelling["name"], **{k: x for k, x in spelling.items() if k != "name"})


def edits_of(module: nn.Module) -> list[Edit]:
    return list(vars(module).get(RECORD, ()))


def edits_in(model: nn.Module) -> dict[str, list[Edit]]:
    named = model.named_modules(remove_duplicate=False)
    return {path: edits for path, module in named if (edits := edits_of(module))}


def targets_of(edits: Iterable[Edit]) -> list[Activation]:
    """The activations that these edits put in, each once."""
    parts = (part for edit in edits for part in edit.get("sites", [edit]))
    return list(dict.fromkeys(activation(part["to"]) for part in parts if part["to"]))


def combined(earlier: Sequence[Edit], edit: Edit) -> list[Edit]:
    """What a module keeps after one more edit. Equal swaps give equal records, in any order."""

    def subject(each: Edit) -> str:
        return json.dumps([each["kind"], each.get("attribute"), each.get("place")])

    if edit["kind"] == "trace":
        return [*earlier, edit]
    if edit["kind"] in ("module", "function"):
        first = earlier[0] if earlier and "was" in earlier[0] else edit
        kind = "module" if "module" in (first["kind"], edit["kind"]) else "function"
        return [edit | {"kind": kind, "was": first["was"]}]
    return sorted([*(x for x in earlier if subject(x) != subject(edit)), edit], key=subject)


def _label(module: nn.Module) -> str | None:
    edits = edits_of(module)
    names = " ".join(sorted(map(str, targets_of(edits))))
    if len(edits) == 1 and "was" in edits[0]:
        return None if edits[0]["was"] == activation_of(module) else names
    # The arguments of a trace depend on the example, and the swap does not.
    essence = [edit["sites"] if edit["kind"] == "trace" else edit for edit in edits]
    return f"{names} {zlib.crc32(json.dumps(essence, sort_keys=True).encode()):08x}"


def unaccelerate(model: nn.Module) -> None:
    for module in model.modules():
        recipe = vars(module).get("_selfgate_recipe")
        if recipe and recipe.edit.keeps_function:
            rewriting.uninstall(module)


def unshare(model: nn.Module, paths: Iterable[str]) -> bool:
    """Gives each holder its own copy of the weightless modules on these paths. Says if any was."""
    slots: dict[nn.Module, list[tuple[nn.Module, str]]] = {}
    for parent in model.modules():
        for name, child in parent._modules.items():
            if child is not None:
                slots.setdefault(child, []).append((parent, name))
    paths = list(paths)
    along = {
        model.get_submodule(".".join(parts[: k + 1]))
        for parts in (path.split(".") for path in paths if path)
        for k in range(len(parts))
    }
    shared = [x for x in slots if x in along and len(slots[x]) > 1 and is_stateless(x)]
    for module in shared:
        for parent, name in slots[module]:
            parent._modules[name] = twin_of(module)
    return bool(shared)


def _replacement(old: nn.Module, new: Activation) -> nn.Module:
    made = module_for(new, bool(getattr(old, "inplace", False)))
    vars(made).update({name: copy.copy(vars(old)[name]) for name in (*HOOKS, "training")})
    return made


def _retrace(module: nn.Module, edit: Edit) -> None:
    def argument(value: Any) -> Any:
        return ... if isinstance(value, dict) else value

    sites = [(x["was"], x["to"] and Function.of(activation(x["to"]))) for x in edit["sites"]]
    args = tuple(map(argument, edit["args"]))
    kwargs = {key: argument(value) for key, value in edit["kwargs"].items()}
    retracing.retrace(module, retracing.Swap(sites), args, kwargs, frozenset(edit["inline"]))


def _change(module: Any, edit: Edit) -> None:
    if edit["kind"] == "trace":
        return _retrace(module, edit)
    f = Function.of(activation(edit["to"]))
    if edit["kind"] == "call":
        redirecting.redirect(module, {redirecting.Place(**edit["place"]): f})
    elif edit["kind"] == "function" and isinstance(getattr(module, "function", None), Function):
        module.function = f
    elif edit["kind"] == "attribute" and function_of(vars(module).get(edit["attribute"])):
        plain = not f.parameters and hasattr(F, f.name)
        vars(module)[edit["attribute"]] = getattr(F, f.name) if plain else f.native
    else:
        raise ValueError(f"a {type(module).__name__} does not hold the activation that was swapped")
    return None


def make(module: nn.Module, edit: Edit) -> nn.Module:
    """Returns the module, or the one that has to take its place."""
    if isinstance(module, fx.GraphModule):
        raise ValueError("a GraphModule writes its forward anew when copied; swap before tracing")
    record = combined(edits_of(module), edit)
    if edit["kind"] == "module":
        module = _replacement(module, activation(edit["to"]))
    else:
        _change(module, edit)
    vars(module)[RECORD] = record
    return module


def substitute(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child is not None and child in replacements:
                parent._modules[name] = replacements[child]
    return replacements.get(model, model)


def leave_fast_paths(model: nn.Module, changed: set[nn.Module]) -> None:
    """In evaluation, these run a fused op with the activation that they were built with."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer) and changed & {
            module,
            *module.children(),
        }:
            module.activation_relu_or_gelu = 0
        if isinstance(module, nn.TransformerEncoder) and not changed.isdisjoint(module.modules()):
            module.use_nested_tensor = False


def mark_all(model: nn.Module) -> None:
    device = next(model.parameters(), torch.empty(0)).device
    for module in model.modules():
        if edits_of(module):
            marking.mark(module, _label(module), device)
    marking.guard(model)
