"""Keeps a swap through Ultralytics' `train()`, which builds the model anew from its YAML."""

import copy
import gc
from typing import Any

import torch
from torch import nn

from selfgate.torch import edits, marking
from selfgate.torch.outline import activation_of, outline
from selfgate.torch.running import kept_random_state
from selfgate.torch.wrappers import copy_of, descends_from, is_yolo

REFUSAL = (
    "this model's YAML cannot describe its swap, so train() would bring back the old activations. "
    "A YAML sets one torch.nn activation for all Conv layers, and none for layers that fix their "
    "own. Pass a trainer whose get_model returns the swapped model, or train first and swap "
    "afterwards. To store it, use save() or sgt.save"
)
# Ultralytics evaluates a YAML's `activation`, so a checkpoint refuses even without selfgate.
REFUSING = f"(_ for _ in ()).throw(ValueError({REFUSAL!r}))"


def _builds(network: Any, expression: str) -> bool:
    """Whether the YAML with this `activation` gives the network's activations."""
    from ultralytics.nn.tasks import parse_model

    settings = copy.deepcopy(network.yaml) | {"activation": expression}
    with torch.device("meta"), kept_random_state():
        rebuilt, _ = parse_model(settings, settings.get("channels", 3), verbose=False)
    # Fusing drops modules, and with them their activations.
    present = dict(network.model.named_modules(remove_duplicate=False))
    found = {path: kind for path, kind in outline(rebuilt).items() if path in present}
    return found == outline(network.model)


def _describe(network: Any) -> str:
    made = [edit for each in edits.edits_in(network).values() for edit in each]
    if all(edit["kind"] == "module" for edit in made):
        for module in map(edits.module_for, edits.targets_of(made)):
            if hasattr(nn, type(module).__name__) and _builds(network, f"torch.nn.{module!r}"):
                return f"torch.nn.{module!r}"
    return REFUSING


def restore_record(network: nn.Module) -> None:
    """A network built from a swapped one's YAML has its activations, but no edits or markers."""
    present = dict(network.named_modules(remove_duplicate=False))
    record = {path: x for path, x in marking.yaml_record(network).items() if path in present}
    if not record:
        return
    edits.unshare(network, record)
    for path, (first,) in record.items():
        module, new = network.get_submodule(path), edits.activation(first["to"])
        if later := edits.edits_of(module):
            if "was" in later[0]:
                vars(module)[edits.RECORD] = [*edits.combined([first], later[0]), *later[1:]]
        elif activation_of(module) == activation_of(edits.module_for(new)):
            vars(module)[edits.RECORD] = [first]
    edits.mark_all(network)


def adopt(wrapper: nn.Module) -> None:
    """With no checkpoint, `train()` reads the YAML file again; with an optimizer, it may resume
    from the old file; and a predictor holds on to the model that it first saw."""
    checkpoint = vars(wrapper).get("ckpt") or {}
    vars(wrapper).update(ckpt=checkpoint | {"optimizer": None}, predictor=None)


def _on_assignment(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """For `yolo.model = network`, by the user, or on opening a checkpoint as `train()` does."""
    if name != "model" or child is None or not is_yolo(parent):
        return
    # Markers in a run's checkpoints would stop it from resuming, which rebuilds the network.
    in_training = child is getattr(vars(parent).get("trainer"), "model", None)
    if not in_training:
        restore_record(child)
    if edits.edits_in(child):
        adopt(parent)


nn.modules.module.register_module_module_registration_hook(_on_assignment)


def keep(model: nn.Module) -> None:
    networks: list[Any] = [
        module
        for module in model.modules()
        if descends_from(module, "ultralytics.nn.tasks", "BaseModel") and edits.edits_in(module)
    ]
    for network in networks:
        restore_record(network)
        expression = _describe(network)
        record = {} if expression == REFUSING else edits.edits_in(network)
        network.yaml = network.yaml | {"activation": expression, marking.YAML_RECORD: record}
    # A network that was changed in place does not know the wrappers that hold it.
    for each in gc.get_objects() if networks else ():
        if issubclass(type(each), nn.Module) and is_yolo(each):
            inner = vars(each).get("_modules", {}).get("model")
            if inner in networks:
                adopt(each)


def rewrapped(wrapper: Any, network: nn.Module) -> nn.Module:
    """A copy of the wrapper around another network."""
    made = copy_of(wrapper, {id(wrapper.model): network})
    adopt(made)
    return made
