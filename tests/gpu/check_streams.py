"""The Python interfaces on a GPU. tools/gpu-check runs this, where pytest may be missing."""

from importlib.util import find_spec

import selfgate as sg
import selfgate.torch as sgt
import torch
from torch.testing import assert_close


def everything(x, beta):
    y = sgt.swiglu(sgt.swish(sgt.gelu(x), beta))
    q = sg.quantized_forward("silu", (x.detach() * 20).to(torch.int8), 0.05, 0, 0.05, -100)
    return [y.detach(), *torch.autograd.grad(y.sum(), (x, beta)), q]


def on_cpu(*tensors):
    return everything(*(x.detach().cpu().requires_grad_() for x in tensors))


def check_device(device):
    assert sgt.gelu(torch.tensor(-6.0, device=device)) < 0, "only the kernel keeps this tail"
    close = {"check_device": False, "atol": 1e-4, "rtol": 1e-4}
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        x = torch.zeros(64, 32, 50, device=device, requires_grad=True)
        beta = torch.rand(32, device=device, requires_grad=True)
        torch.cuda._sleep(10**8)  # A kernel on any other stream would see x before it is filled.
        x.detach().uniform_(-5, 5)
        assert_close(everything(x, beta), on_cpu(x, beta), **close)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=stream):
        captured = everything(x, beta)
    x.detach().uniform_(-5, 5)
    graph.replay()
    assert_close(captured, on_cpu(x, beta), **close)


def check_cupy():
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.linspace(-5, 5, 1 << 20, dtype="float32")[::3]
        assert_close(sg.mish(x).get(), sg.mish(x.get()))


if __name__ == "__main__":
    for index in range(torch.cuda.device_count()):
        check_device(torch.device("cuda", index))
    if find_spec("cupy"):
        check_cupy()
    print(
        f"Passed on {torch.cuda.get_device_name()}, "
        f"{'with' if find_spec('cupy') else 'without'} CuPy."
    )
