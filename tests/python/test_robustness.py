"""Many threads at once, a full disk, and interruptions."""

import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import selfgate as sg
import selfgate.torch as sgt
import torch
from onnx_models import write

WRITERS = {
    "optimize": [],
    "swap": ["--to", "relu"],
    "quantize": [],
    "doctor": [],
}


def test_many_python_threads_at_once(rng):
    arrays = [rng.normal(size=(size, 3)).astype("f4") for size in (5, 3000, 100_000, 200_000)]

    def work(index):
        x = arrays[index % len(arrays)]
        with pytest.raises(ValueError, match=rf"\[{index + 1}\]"):
            sg.backward("silu", x, np.ones(index + 1, "f4"))
        leaf = torch.tensor(x, requires_grad=True)
        with torch.set_grad_enabled(index % 2 == 0):
            y = sgt.mish(leaf)
        assert y.requires_grad == (index % 2 == 0)
        sgt.swiglu(leaf, leaf).sum().backward()
        return y.detach(), leaf.grad, sg.gelu(x.T), *sg.swish_backward(x, [1, 2, 3], x, axis=1)

    wanted = [work(index) for index in range(len(arrays))]
    with ThreadPoolExecutor(16) as pool:
        for index, results in enumerate(pool.map(work, range(96))):
            for got, right in zip(results, wanted[index % len(arrays)], strict=True):
                np.testing.assert_array_equal(got, right)


@pytest.fixture(params=WRITERS)
def job(request, tmp_path, rng):
    """A command line, and a check that its earlier output is whole, with nothing else left.

    ONNX Runtime's telemetry would leave a file in the scratch folder.
    """
    folder, scratch = tmp_path / "work", tmp_path / "scratch"
    folder.mkdir(), scratch.mkdir()
    body = "a = Gemm(x, w)\n s = Sigmoid(a)\n b = Mul(a, s)\n y = Gemm(b, w)"
    weights = rng.normal(size=(128, 128)) / 11
    model = write(folder / "m.onnx", body, "float[N, 128] x", "float[N, 128] y", w=weights)
    np.save(folder / "d.npy", rng.normal(size=(20_000, 128)).astype("f2"))
    output = folder / "out"
    output.write_text("earlier")
    before = set(folder.iterdir())

    def check():
        assert output.read_text() == "earlier"
        assert (set(folder.iterdir()), list(scratch.iterdir())) == (before, [])

    arguments = [request.param, model, "-o", output, *WRITERS[request.param]]
    command = ["env", "--default-signal", "-u", "ORT_DISABLE_TELEMETRY", f"TMPDIR={scratch}"]
    command += [sys.executable, "-m", "selfgate", *arguments]
    return command, folder / "d.npy", check


def test_a_full_disk(job):
    command, data, check = job
    np.save(data, np.load(data)[:64])
    done = subprocess.run(
        [*command, "--data", data],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and "File too large" in done.stderr
    assert any(f"{place}/" in done.stderr for place in data.parent.parent.iterdir())
    check()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption(job, number):
    command, data, check = job
    process = subprocess.Popen([*command, "--data", data], stderr=subprocess.PIPE, text=True)
    while process.poll() is None:
        if str(data) in Path(f"/proc/{process.pid}/maps").read_text():
            break
        time.sleep(0.005)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    check()
