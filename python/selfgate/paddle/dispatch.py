"""Sends each form to a kernel, to an autograd node, or to Paddle's own ops."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import paddle

import selfgate
from selfgate import Activation
from selfgate.paddle import native

DTYPES = (paddle.float32, paddle.float64, paddle.float16, paddle.bfloat16)


class Form(NamedTuple):
    """The three take the same tensors. `backward` also takes dy, and gives their gradients."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    native: Callable[..., Any]


class _Node(paddle.autograd.PyLayer):
    """It saves only its inputs."""

    @staticmethod
    def forward(ctx: Any, form: Form, *tensors: Any) -> Any:
        ctx.form, ctx.wanted = form, [not x.stop_gradient for x in tensors]
        ctx.versions = [x.inplace_version for x in tensors]
        ctx.save_for_backward(*tensors)
        return form.forward(*(x.detach() for x in tensors))

    @staticmethod
    def backward(ctx: Any, dy: Any) -> Any:
        tensors = ctx.saved_tensor()
        if ctx.versions != [x.inplace_version for x in tensors]:
            raise RuntimeError(
                "an activation's input was changed in place before the backward pass"
            )
        # Paddle crashes on a gradient that is taken while it takes another.
        if paddle.is_grad_enabled():
            raise NotImplementedError("create_graph=True needs Paddle's own activations")
        gradients = ctx.form.backward(*(x.detach() for x in (*tensors, dy)))
        gradients = gradients if isinstance(gradients, tuple) else (gradients,)
        return tuple(x if wants else None for x, wants in zip(gradients, ctx.wanted, strict=True))


def _is_plain(x: Any) -> bool:
    return (
        isinstance(x, paddle.core.eager.Tensor)
        and x.is_dense()
        and x.dtype in DTYPES
        and x.place.is_cpu_place()
        and x._is_initialized()
    )


@paddle.jit.marker.unified
def check_inputs(*tensors: Any) -> None:
    """Paddle's own ops crash on a released tensor, and a few of them take integers."""
    for x in tensors:
        if isinstance(x, paddle.core.eager.Tensor) and not (
            x.is_dense() or x.is_sparse() or x.is_dist() or x.is_selected_rows()
        ):
            raise ValueError("the input has no memory: it was released")
        is_tensor = isinstance(x, paddle.Tensor | paddle.pir.Value)
        if is_tensor and x.dtype.name.startswith(("INT", "UINT", "BOOL")):
            raise TypeError(
                f"the input has dtype {x.dtype}; expected float32, float64, float16 or bfloat16"
            )


def _call(form: Form, *tensors: Any) -> Any:
    if not (paddle.in_dynamic_mode() and all(map(_is_plain, tensors))):
        check_inputs(*tensors)
        return form.native(*tensors)
    if paddle.is_grad_enabled() and not all(x.stop_gradient for x in tensors):
        return _Node.apply(form, *tensors)
    return form.forward(*(x.detach() for x in tensors))


# `unified` has to_static call a function as it is, while it builds the graph.
@paddle.jit.marker.unified
def activate(x: Any, name: str, parameters: dict[str, float]) -> Any:
    f = Activation(name, **parameters)
    form = Form(
        partial(selfgate.forward, f), partial(selfgate.backward, f), partial(native.activate, f=f)
    )
    return _call(form, x)


@paddle.jit.marker.unified
def gated(
    gate: Any, up: Any, name: str, parameters: dict[str, float], axis: int, gate_first: bool
) -> Any:
    f = Activation(name, **parameters)
    if up is None:
        packing: dict[str, Any] = {"axis": axis, "gate_first": gate_first}
        form = Form(
            lambda x: selfgate.gated(f, x, None, **packing),
            lambda x, dy: selfgate.gated_backward(f, x, None, dy, **packing),
            lambda x: native.gated(x, None, f, axis, gate_first),
        )
        return _call(form, gate)
    if (gate.shape, gate.dtype) != (up.shape, up.dtype):
        check_inputs(up)
        return activate(gate, name, parameters) * up
    form = Form(
        lambda *pair: selfgate.gated(f, *pair),
        lambda *three: selfgate.gated_backward(f, *three),
        lambda gate, up: native.gated(gate, up, f, axis, True),
    )
    return _call(form, gate, up)


@paddle.jit.marker.unified
def swish(x: Any, beta: Any, axis: int) -> Any:
    form = Form(
        lambda x, beta: selfgate.swish(x, beta, axis=axis),
        lambda x, beta, dy: selfgate.swish_backward(x, beta, dy, axis=axis),
        lambda x, beta: native.swish(x, beta, axis),
    )
    return _call(form, x, beta)
