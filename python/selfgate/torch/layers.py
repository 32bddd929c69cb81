"""The convolutions and Linears that the repair can change."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from selfgate.editable import Editable, Norm
from selfgate.npy import Array
from selfgate.torch.observation import Observation

LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()


def _write(tensor: Tensor, values: Array) -> None:
    tensor.data.copy_(torch.from_numpy(values))


def editable(module: Any, norm: Any) -> Editable:
    parts = norm and Norm(norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps)
    shape = module.weight.shape
    layer = Editable(as_array, _write, module.weight, module.bias, parts, shape, range(len(shape)))
    if len(shape) > 2:
        named: dict[str, Any] = {"same": "upper", "valid": [0] * (len(shape) - 2)}
        layer.groups, layer.strides, layer.dilations = module.groups, module.stride, module.dilation
        layer.padding = named.get(module.padding, module.padding)
        layer.pads_with_zeros = module.padding_mode == "zeros"
    return layer


def describe_layers(seen: Observation) -> dict[int, tuple[nn.Module, nn.Module | None]]:
    """By node, each layer that runs once with weights of its own, and the batch norm after it."""
    uses = Counter[object](call.module for call in seen.calls)
    uses.update(id(each) for module in seen.paths for each in module.parameters(recurse=False))

    def alone(module: nn.Module) -> bool:
        # A pruned or normalised weight is computed anew for each call, so it cannot be changed.
        if isinstance(vars(module).get("weight"), Tensor):
            return False
        return uses[module] == 1 and all(uses[id(each)] == 1 for each in module.parameters())

    pairs = {}
    for call in seen.calls:
        if type(call.module) in LAYERS and alone(call.module) and call.inputs and call.outputs:
            (number,) = call.outputs
            user = seen.call_of.get(seen.graph.only_user(number))
            norm = user.module if user else None
            # A Linear's features are a norm's channels only in two dimensions.
            aligned = type(call.module) is not nn.Linear or len(seen.shapes[number]) == 2
            frozen = isinstance(norm, nn.modules.batchnorm._NormBase) and norm.track_running_stats
            pairs[number] = (
                call.module,
                norm if norm and frozen and norm.affine and aligned and alone(norm) else None,
            )
            seen.graph.make_linear(number, editable(*pairs[number]).describe())
    return pairs
