"""Time and peak memory of each model command, at ten times the depth and at ten times the data."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIZES = ((20, 100), (200, 100), (20, 1000))
COMMANDS = {
    "inspect": [],
    "optimize": ["-o", "out.onnx"],
    "diff": ["model.onnx"],
    "doctor": ["-o", "out.html"],
    "swap": ["-o", "out.onnx", "--to", "hardswish"],
    "quantize": ["-o", "out.onnx", "--budget", "10"],
}


def write_inputs(folder: Path, depth: int, samples: int) -> None:
    """Residual blocks of a convolution and SiLU, on 32 channels of 32×32."""
    random, shape = np.random.default_rng(0), [1, 32, 32, 32]
    nodes, weights = [], []
    for k in range(depth):
        kernel = random.normal(0, 0.005, (32, 32, 3, 3)).astype(np.float32)
        weights.append(numpy_helper.from_array(kernel, f"w{k}"))
        nodes += [
            helper.make_node("Conv", [f"x{k}", f"w{k}"], [f"c{k}"], pads=[1] * 4),
            helper.make_node("Sigmoid", [f"c{k}"], [f"s{k}"]),
            helper.make_node("Mul", [f"c{k}", f"s{k}"], [f"a{k}"]),
            helper.make_node("Add", [f"x{k}", f"a{k}"], [f"x{k + 1}"]),
        ]
    x, y = (helper.make_tensor_value_info(f"x{k}", TensorProto.FLOAT, shape) for k in (0, depth))
    graph = helper.make_graph(nodes, "blocks", [x], [y], weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "data.npy", random.standard_normal((samples, *shape[1:]), np.float32))


def measure(folder: Path, command: str) -> str:
    arguments = [command, "model.onnx", *COMMANDS[command], "--data", "data.npy"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "selfgate", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, command == "doctor"):
        raise RuntimeError(f"{command} failed")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss // 1024} MB"


def main() -> None:
    columns = []
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            write_inputs(Path(folder), *size)
            columns.append([measure(Path(folder), command) for command in COMMANDS])
    print("| |", *(f"{depth} blocks, {samples} samples |" for depth, samples in SIZES))
    print("| --- " * (len(SIZES) + 1) + "|")
    for command, *cells in zip(COMMANDS, *columns, strict=True):
        print(f"| `{command}` |", *(f"{cell} |" for cell in cells))


if __name__ == "__main__":
    main()
