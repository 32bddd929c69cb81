"""What the tests of `accelerate` share: a module around any forward, and all that a step does."""

import torch
from torch import nn
from torch.utils._pytree import tree_leaves


class Net(nn.Module):
    """A module around any forward."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def kernels_in(model, x):
    seen, waiting = set(), [model(x.clone().requires_grad_()).grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return sorted(
        node.name() for node in seen if isinstance(node, torch.autograd.function.BackwardCFunction)
    )


def step(model, x):
    """The outputs, the input afterwards, the gradients and the buffers."""
    torch.manual_seed(1)
    leaf = x.clone().requires_grad_(x.is_floating_point() and torch.is_grad_enabled())
    given = leaf.clone()
    outputs = tree_leaves(model(given))
    results = {"outputs": [y.detach() for y in outputs], "input": given.detach()}
    if live := [y for y in outputs if y.requires_grad]:
        named = {"x": leaf, **dict(model.named_parameters())}
        named = {name: each for name, each in named.items() if each.requires_grad}
        weights = [torch.randn(y.shape).to(y) for y in live]
        found = torch.autograd.grad(live, list(named.values()), weights, materialize_grads=True)
        results["gradients"] = dict(zip(named, found, strict=True))
    return results | {"buffers": {name: each.clone() for name, each in model.named_buffers()}}
