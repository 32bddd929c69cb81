"""`save` and `load`: a swap and its weights in one file. `docs/keeping.md` gives the format."""

import io
import os
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from selfgate import saving
from selfgate.eager_swap import REPORT
from selfgate.torch import edits, marking, pretrained, yolo
from selfgate.torch.edits import Edit
from selfgate.torch.outline import activation_of, outline
from selfgate.torch.probing import unwrapped
from selfgate.torch.tracing import TraceError
from selfgate.torch.wrappers import copy_of, is_yolo, network_of

FORMAT, VERSION = "selfgate.swap", 1
PARTS = {"edits": dict, "activations": dict, "classes": dict, "state_dict": dict}
# On a model whose first swap kept no record of its edits.
UNRECORDED = "_selfgate_unrecorded"


def is_unrecorded(model: nn.Module) -> bool:
    return any(
        UNRECORDED in vars(module) or (REPORT in vars(module) and not edits.edits_in(module))
        for module in model.modules()
    )


def _classes(model: nn.Module) -> dict[str, str]:
    named = model.named_modules(remove_duplicate=False)
    return {path: type(module).__name__ for path, module in named if not module._modules}


def _without_markers(state: Any) -> Any:
    for key in marking.markers_in(state):
        del state[key]
    return state


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes a swapped model's swap and weights, for `load`."""
    network = network_of(unwrapped(network_of(model)))
    yolo.restore_record(network)
    if is_unrecorded(network):
        raise ValueError(
            "an earlier selfgate swapped this model, and kept no record of how. Swap a fresh model "
            "the same way without data, load this one's state_dict into it, and save that"
        )
    if not (made := edits.edits_in(network)):
        raise ValueError(
            "this model did not come from swap, or was built anew from a config that names its "
            "activations. Store it with that config, by save_pretrained or YOLO.save, or whole, "
            "by torch.save(model, path)"
        )
    state = _without_markers(network.state_dict())
    for key, value in state.items():
        _check_storable(key, value)
    content = {
        "format": FORMAT,
        "version": VERSION,
        "edits": made,
        "activations": outline(network),
        "classes": _classes(network),
        "report": vars(network).get(REPORT),
        "state_dict": state,
    }
    path = Path(path)
    with saving.staging(path) as folder, saving.writing(path):
        with (folder / path.name).open("wb") as file:
            torch.save(content, file)
        saving.put_in_place(folder / path.name, path)


def _check_storable(key: str, value: Any) -> None:
    if type(value) is Tensor:
        if value.is_meta:
            raise ValueError(f"'{key}' is on the meta device, and has no values to save")
        return
    file = io.BytesIO()
    torch.save(value, file)
    try:
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(f"'{key}' is neither a tensor nor plain data") from None


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            content = torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # A damaged archive can fail in any way at all.
            raise ValueError(f"{path} is damaged, or was not written by sgt.save") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} was not written by sgt.save")
    if content.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {content.get('version')}, and this selfgate reads "
            f"{VERSION}; upgrade selfgate"
        )
    for name, kind in PARTS.items():
        if not isinstance(content.get(name), kind):
            raise ValueError(f"{path} is damaged: it has no {name}")
    return content


def _still_to_make(path: str, module: nn.Module, wanted: list[Edit]) -> list[Edit]:
    """The model may have been swapped already."""
    if "was" in wanted[0]:
        if not activation_of(module) and type(module).__name__ != wanted[0]["was"]:
            raise ValueError(f"its '{path}' is a {type(module).__name__}, and no activation")
        is_selfgates = wanted[0]["kind"] == "function"
        if is_selfgates or not module._modules or type(module).__name__ == wanted[0]["was"]:
            return wanted
    record, made = edits.edits_of(module), []
    traces = [edit["sites"] for edit in record if edit["kind"] == "trace"]
    for edit in wanted:
        if edit["kind"] == "trace" and traces and traces[0] == edit["sites"]:
            traces.pop(0)
        elif edit not in record:
            made.append(edit)
    return made


def _swap(model: nn.Module, wanted: Mapping[str, list[Edit]]) -> nn.Module:
    present = dict(model.named_modules(remove_duplicate=False))
    _require(wanted.keys() - present.keys(), "it has no module")
    _require(edits.edits_in(model).keys() - wanted.keys(), "it has another swap at")
    edits.unaccelerate(model)
    edits.unshare(model, wanted)
    paths = {model.get_submodule(path): path for path in wanted}
    plan = [
        (module, edit)
        for module, path in paths.items()
        for edit in _still_to_make(path, module, wanted[path])
    ]
    edits.leave_fast_paths(model, set(paths))
    made = {module: edits.make(module, edit) for module, edit in plan if edit["kind"] != "trace"}
    model = edits.substitute(model, made)
    traces = [(module, edit) for module, edit in plan if edit["kind"] == "trace"]
    for module, edit in sorted(traces, key=lambda pair: -len(paths[pair[0]])):  # Children first.
        try:
            edits.make(module, edit)
        except TraceError:
            raise ValueError(f"the forward of '{paths[module]}' is not the one swapped") from None
    edits.mark_all(model)
    return model


def _require(wrong: Iterable[str], complaint: str) -> None:
    if names := sorted(wrong):
        more = f" and {len(names) - 1} more" if names[1:] else ""
        raise ValueError(f"{complaint} '{names[0]}'{more}")


def _check_activations(model: nn.Module, content: Mapping[str, Any]) -> None:
    own, saved = outline(model), content["activations"]
    classes = _classes(model)
    for path in sorted(own.keys() | saved.keys()):
        # Another release may recognise a module that the one which wrote the file did not.
        same_class = path in classes and classes[path] == content["classes"].get(path)
        if own.get(path) != saved.get(path) and not (
            same_class and (path in own) != (path in saved)
        ):
            raise ValueError(
                f"its '{path}' is {own.get(path, 'no activation')}, and the saved model's was "
                f"{saved.get(path, 'none')}"
            )


def _check_weights(model: nn.Module, saved: Mapping[str, Any]) -> None:
    own = _without_markers(model.state_dict(keep_vars=True))
    _require(saved.keys() - own.keys(), "it has no weight")
    _require(own.keys() - saved.keys(), "the file has no weight")
    first: dict[int, str] = {}
    for key, tensor in own.items():
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            continue
        if tensor.is_meta:
            raise ValueError(f"its '{key}' is on the meta device; build it with real weights")
        if tensor.shape != (shape := getattr(saved[key], "shape", ())):
            raise ValueError(f"its '{key}' has the shape {list(tensor.shape)}, not {list(shape)}")
        tied = first.setdefault(id(tensor), key)
        if tied != key and not torch.equal(saved[key].nan_to_num(), saved[tied].nan_to_num()):
            raise ValueError(f"it ties '{key}' to '{tied}', and in the file they differ")


def load(model: nn.Module, path: str | os.PathLike[str]) -> nn.Module:
    """Gives the model the swap and the weights that `save` wrote, in place, and returns it."""
    network = network_of(unwrapped(network_of(model)))
    content = _read(Path(path))
    # A rehearsal on a copy that shares the weights, so that a model that does not fit is untouched.
    shared = {id(x): x for x in (*network.parameters(), *network.buffers())}
    try:
        rehearsal = _swap(copy_of(network, shared), content["edits"])
        _check_weights(rehearsal, content["state_dict"])
        _check_activations(rehearsal, content)
    except ValueError as error:
        raise ValueError(f"this {type(network).__name__} does not fit {path}: {error}") from None
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: its edits cannot be read") from error
    swapped = _swap(network, content["edits"])
    swapped.load_state_dict(content["state_dict"])
    pretrained.keep(swapped)
    yolo.keep(swapped)
    for holder in (swapped, model) if is_yolo(model) else (swapped,):
        if content.get("report"):
            vars(holder)[REPORT] = content["report"]
    return model if swapped is network else swapped
