"""The key that a swapped module adds to a `state_dict`, which an unswapped model does not expect.

The key is a plain buffer, so it lasts wherever the module does. The hooks around it are left out
of pickles, which then open without selfgate. Where it is imported, the hook on saving comes back.
"""

import copy
import functools
import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn

from selfgate.torch.outline import MARKER, activation_of
from selfgate.torch.wrappers import descends_from

ADVICE = "__swap_this_model_first_or_use_sgt_load"
# On a model with `save_pretrained`: the markers of the swaps that its config describes.
CONFIGURED = "_selfgate_configured"
WAY_OUT = "Use sgt.save(model, path), and later sgt.load(fresh_model, path)"
# No repository can have this name, and the error for that quotes it.
NO_BASE = (
    "selfgate swapped the base of this adapter. Restore that base with sgt.load or "
    "from_pretrained, and pass it to PeftModel.from_pretrained"
)
# In an Ultralytics YAML: the edits that its `activation` stands for, by path.
YAML_RECORD = "selfgate_edits"


def markers_in(keys: Iterable[str]) -> set[str]:
    return {key for key in keys if key.rpartition(".")[2].startswith(MARKER)}


def markers_of(model: nn.Module) -> set[str]:
    return markers_in(name for name, _ in model.named_buffers(remove_duplicate=False))


def refuse_to_save(name: str, /, *_args: Any, **_kwargs: Any) -> None:
    raise ValueError(
        f"save_pretrained would lose the swap, as the config of {name} cannot describe it and "
        f"from_pretrained would build the old activations. {WAY_OUT}"
    )


def disown_base(model: nn.Module) -> None:
    """PEFT would load the model's adapters onto the original that they name."""
    configs = getattr(model, "peft_config", None)
    for config in configs.values() if isinstance(configs, dict) else ():
        config.base_model_name_or_path = NO_BASE


def yaml_record(module: nn.Module) -> dict[str, Any]:
    settings = vars(module).get("yaml")
    return settings.get(YAML_RECORD, {}) if isinstance(settings, dict) else {}


def _callers(method: str) -> Iterator[nn.Module]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == method and isinstance(
            caller := frame.f_locals.get("self"), nn.Module
        ):
            yield caller
        frame = frame.f_back


def _on_save(module: nn.Module, state: dict[str, Any], prefix: str, _metadata: Any) -> None:
    """Stops the callers that would drop the key. A swapped part may have been put into any model,
    so only the call stack tells who is asking."""
    keys = {prefix + name for name in markers_in(module._buffers)} & state.keys()
    for saver in _callers("save_pretrained"):
        if descends_from(saver, "peft.peft_model", "PeftModel"):  # It writes only its adapters.
            if keys:
                disown_base(saver)
            break
        if not keys <= set(vars(saver).get(CONFIGURED, ())):
            refuse_to_save(type(saver).__name__)
        for key in keys:
            state.pop(key, None)
    for receiver in _callers("load"):
        if descends_from(receiver, "ultralytics.nn.tasks", "BaseModel"):
            _check_receiver(receiver, module, prefix[:-1], [""] if keys else yaml_record(module))


def _check_receiver(receiver: nn.Module, giver: nn.Module, at: str, paths: Iterable[str]) -> None:
    own = dict(giver.named_modules(remove_duplicate=False))
    theirs = dict(receiver.named_modules(remove_duplicate=False))
    for path in paths:
        name = f"{at}.{path}".strip(".")
        comparable = path in own and name in theirs
        if comparable and activation_of(theirs[name]) != activation_of(own[path]):
            raise ValueError(
                f"these weights are for a model whose '{name}' was swapped. Open their "
                "checkpoint with YOLO(path), or use sgt.save and sgt.load"
            )


def _on_load(
    module: nn.Module,
    state: dict[str, Any],
    prefix: str,
    _metadata: Any,
    _strict: bool,
    missing: list[str],
    _unexpected: list[str],
    errors: list[str],
) -> None:
    """Weights with no markers at all are taken on trust. Those of another swap are not."""
    given = markers_in(key for key in state if key.startswith(prefix))
    own = {prefix + key for key in markers_of(module)}
    if given - own:
        errors.append(f"these weights are for another swap: {min(given - own)}. {WAY_OUT}")
    if given:
        missing.extend(sorted(own - given - set(missing)))
    for name in markers_in(module._buffers):
        state.setdefault(prefix + name, module._buffers[name])


class _Hooks(OrderedDict[Any, Any]):
    def __reduce__(self) -> Any:
        return OrderedDict, (), None, None, (x for x in self.items() if x[0] != MARKER)

    def __copy__(self) -> "_Hooks":
        return _Hooks(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Hooks":
        made = memo[id(self)] = _Hooks()
        made.update(copy.deepcopy(dict(self), memo))
        return made


def _hook(module: nn.Module, table: str, hook: Callable[..., None]) -> None:
    vars(module)[table] = _Hooks({**vars(module)[table], MARKER: hook})


def guard(model: nn.Module) -> None:
    """Hooks each marked module, and the model itself, which sees all the keys that are loaded."""
    for module in model.modules():
        if module is model or markers_in(module._buffers):
            _hook(module, "_state_dict_hooks", _on_save)
            bound = nn.modules.module._WrappedHook(_on_load, module)
            _hook(module, "_load_state_dict_pre_hooks", bound)


def _guard_unpickled_modules() -> None:
    """PyTorch has no hook for unpickling, and a pickle that named one would need selfgate."""
    set_state = nn.Module.__setstate__

    @functools.wraps(set_state)
    def set_state_and_guard(module: nn.Module, state: dict[str, Any]) -> None:
        set_state(module, state)
        swapped = markers_in(vars(module).get("_buffers", ())) or yaml_record(module)
        if swapped and not isinstance(module._state_dict_hooks, _Hooks):
            _hook(module, "_state_dict_hooks", _on_save)

    nn.Module.__setstate__ = set_state_and_guard  # type: ignore[method-assign]


_guard_unpickled_modules()


def mark(module: nn.Module, label: str | None, device: torch.device) -> None:
    for name in markers_in(module._buffers):
        del module._buffers[name]
    if label:
        name = MARKER + "_".join(re.findall("[a-z0-9]+", label.replace("-", "minus"))) + ADVICE
        # As a batch norm's count is one, every cast and average of weights can take an integer.
        module.register_buffer(name, torch.ones((), dtype=torch.int64, device=device))
