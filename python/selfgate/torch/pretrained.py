"""Keeps a swap through `save_pretrained`, by the model's config, or makes that call an error."""

import copy
import inspect
from functools import partial
from typing import Any

import torch
from torch import nn

from selfgate import Activation
from selfgate.torch import edits, marking
from selfgate.torch.outline import outline
from selfgate.torch.redirecting import original_class
from selfgate.torch.running import kept_random_state
from selfgate.torch.wrappers import descends_from

CONFIG_NAMES = {
    Activation("gelu_tanh"): "gelu_pytorch_tanh",
    Activation("swish", beta=1.702): "quick_gelu",
}
KEY_WORDS = ("act", "nonlin", "non_lin")
DEFAULTS = "_use_default_values"  # The options that diffusers will not read back.
# Added to an activation's name. A library's error quotes a name that it lacks, in lower case.
REFUSAL = (
    " was swapped by selfgate in a way that this config cannot describe. "
    "use sgt.save, and sgt.load on the original model"
)
# By its path through nested configs, the value of an option.
Options = dict[tuple[str, ...], str]


def _is_transformers(model: nn.Module) -> bool:
    return descends_from(model, "transformers.modeling_utils", "PreTrainedModel")


def _is_diffusers(model: nn.Module) -> bool:
    return descends_from(model, "diffusers.configuration_utils", "ConfigMixin")


def _settings(model: Any) -> dict[str, Any]:
    return model.config.to_dict() if _is_transformers(model) else dict(model.config)


def _options(settings: dict[str, Any], path: tuple[str, ...] = ()) -> Options:
    """Those that may name an activation."""
    found: Options = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            found |= _options(value, (*path, key))
        elif isinstance(value, str) and any(word in str(key) for word in KEY_WORDS):
            found[(*path, key)] = value
    return found


def _rebuilt(model: Any, options: Options) -> nn.Module:
    """As `from_pretrained` would build it, with no weights."""
    settings = copy.deepcopy(_settings(model))
    for (*path, key), value in options.items():
        holder = settings
        for name in path:
            holder = holder[name]
        holder[key] = value
    with torch.device("meta"), kept_random_state():
        if _is_transformers(model):
            return original_class(model)(type(model.config).from_dict(settings))
        return original_class(model).from_config(settings | {DEFAULTS: []})


def _differences(model: nn.Module, wanted: dict[str, str], options: Options) -> float:
    try:
        rebuilt = _rebuilt(model, options)
    except Exception:  # A constructor can refuse a name in any way at all.
        return float("inf")
    found = outline(rebuilt)
    own = dict(model.named_modules(remove_duplicate=False))
    # A module that keeps the name may choose its code by it, which an outline does not show.
    keep_the_name = [
        name
        for path, module in rebuilt.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, str) and value in options.values()
        if getattr(own.get(path), name, None) != value
    ]
    return len(wanted.items() ^ found.items()) + len(keep_the_name)


def _describe(model: nn.Module, may_change: bool) -> Options | None:
    """The options with which the config builds this very model, if there are any."""
    made = [edit for each in edits.edits_in(model).values() for edit in each]
    if any(edit["kind"] in ("call", "trace") for edit in made):
        return None
    wanted = outline(model)
    best: Options = {}
    least = _differences(model, wanted, best)
    for key in _options(_settings(model)) if may_change else ():
        for new in edits.targets_of(made) if least else ():
            tried = best | {key: CONFIG_NAMES.get(new, new.name)}
            if (count := _differences(model, wanted, tried)) < least:
                best, least = tried, count
    return None if least else best


def _is_read_later(model: nn.Module, key: str) -> bool:
    """Whether a method other than a constructor may read this option from the config."""
    classes = {each for module in model.modules() for each in type(module).__mro__}
    codes = (
        inspect.unwrap(method).__code__
        for each in classes
        for name, method in vars(each).items()
        if inspect.isfunction(method) and not name.lstrip("_").startswith("init")
        if inspect.isfunction(inspect.unwrap(method))
    )
    return any("config" in x.co_names and key in (*x.co_names, *x.co_consts) for x in codes)


def _refusals(model: nn.Module) -> Options:
    """The options that stop a rebuild with our advice, and leave the live model as it is."""
    found: Options = {}
    for key, value in _options(_settings(model)).items():
        if (_is_diffusers(model) and key[1:]) or _is_read_later(model, key[-1]):
            continue
        try:
            _rebuilt(model, {key: value + REFUSAL})
        except Exception as error:  # A constructor can refuse a name in any way at all.
            if REFUSAL in str(error):
                found[key] = value + REFUSAL
    return found


def _withdraw_refusals(model: nn.Module) -> None:
    named = _options(_settings(model)).items()
    if options := {key: x.removesuffix(REFUSAL) for key, x in named if x.endswith(REFUSAL)}:
        _configure(model, options)


def _own_config(model: Any) -> None:
    """Other models may have been built from the same object, and they are not swapped."""
    copies: dict[int, Any] = {}
    copy.deepcopy(model.config, copies)
    for module in model.modules():
        vars(module).update(
            {name: copies[id(x)] for name, x in vars(module).items() if id(x) in copies}
        )


def _configure(model: Any, options: Options) -> None:
    if _is_diffusers(model):
        model.register_to_config(**{key: value for (key,), value in options.items()})
        defaults = model.config.get(DEFAULTS, ())
        model.register_to_config(**{DEFAULTS: [x for x in defaults if (x,) not in options]})
        return
    if options:
        _own_config(model)
    for (*path, key), value in options.items():
        holder = model.config
        for name in path:
            holder = holder[name] if isinstance(holder, dict) else getattr(holder, name)
        if isinstance(holder, dict):
            holder[key] = value
        else:
            setattr(holder, key, value)


def keep(model: nn.Module, outermost: bool = True) -> None:
    """Inner models share their config with the one around them, so only that one may change it."""
    saves = hasattr(type(model), "save_pretrained") and not descends_from(
        model, "peft.peft_model", "PeftModel"
    )
    if saves and edits.edits_in(model):
        configurable = _is_transformers(model) or _is_diffusers(model)
        if configurable and outermost:
            _withdraw_refusals(model)
        options = _describe(model, outermost) if configurable else None
        vars(model).pop("save_pretrained", None)
        vars(model)[marking.CONFIGURED] = []
        if options is None:
            vars(model)["save_pretrained"] = partial(marking.refuse_to_save, type(model).__name__)
            if configurable and outermost:
                _configure(model, _refusals(model))
        else:
            _configure(model, options)
            vars(model)[marking.CONFIGURED] = sorted(marking.markers_of(model))
        if "name_or_path" in vars(model):  # An adapter would name the original as its base.
            vars(model)["name_or_path"] = marking.NO_BASE
    if hasattr(model, "peft_config") and edits.edits_in(model):
        marking.disown_base(model)
    for child in model.children():
        keep(child, outermost and not saves)
