"""What `-o` names stays what it is, and holds the old content or the new."""

import os
import shutil
import socket
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import run, write
from selfgate.onnx import diff, doctor, inspect, optimize, quantize, swap
from selfgate.onnx.files import load, output_for

BODY = "a = MatMul(x, w) s = Sigmoid(a) b = Mul(a, s) y = MatMul(b, w)"


def small_model(path, seed=0, external=False, width=32):
    weights = np.random.default_rng(seed).normal(size=(width, width)) / 6
    write(path, BODY, f"float[N,{width}] x", f"float[N,{width}] y", w=weights)
    if external:
        how = {"location": f"{path.name}_data", "size_threshold": 0}
        onnx.save(onnx.load(path), path, save_as_external_data=True, **how)
    return path


def write_model(model, output, *inputs):
    original = load(model)
    with output_for(original, output, None, *inputs) as destination:
        destination.stage(original)
        destination.commit()


def write_report(model, output):
    doctor(model, output=output)


@pytest.fixture
def model(model_path):
    return small_model(model_path)


@pytest.mark.parametrize("save", [write_model, write_report])
class TestModelsAndReports:
    def test_a_link_is_written_through(self, save, model, out, tmp_path):
        real = tmp_path / "elsewhere/real"
        real.parent.mkdir()
        real.write_text("old")
        out.symlink_to(real)
        save(model, out)
        assert out.is_symlink() and real.stat().st_size > 1000
        assert list(real.parent.iterdir()) == [real]

    def test_permissions_are_kept(self, save, model, out):
        out.touch(0o600)
        save(model, out)
        assert stat.S_IMODE(out.stat().st_mode) == 0o600 and out.stat().st_size

    def test_a_pipe_is_written_through_if_it_is_read(self, save, model, out):
        os.mkfifo(out)
        with pytest.raises(ValueError, match="nothing reads"):
            save(model, out)
        with os.fdopen(os.open(out, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
            save(model, out)
            assert len(reader.read()) > 1000
        assert out.is_fifo()

    def test_a_socket_and_a_loop_are_refused(self, save, model, out, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        out.symlink_to(out)
        with socket.socket(socket.AF_UNIX) as server:
            server.bind("socket")
            for output in ("socket", out):
                with pytest.raises(ValueError, match="a socket or a loop"):
                    save(model, output)
        assert out.is_symlink() and (tmp_path / "socket").is_socket()


def test_a_device_is_written_through(model):
    near, far = os.openpty()
    write_model(write(model, "y = Relu(x)"), os.ttyname(far))
    assert b"Relu" in os.read(near, 1000)
    os.close(near), os.close(far)


def test_no_input_is_overwritten(model, tmp_path, rng):
    folder, linked, target = tmp_path / "data", tmp_path / "linked", tmp_path / "target.json"
    folder.mkdir(), linked.mkdir()
    (folder / "class").symlink_to(linked)
    for path in (folder / "a.npy", linked / "b.npy"):
        np.save(path, rng.normal(size=(4, 32)))
    target.write_text('{"ops": "Relu"}')
    for output in (folder / "a.npy", linked / "b.npy", target):
        with pytest.raises(ValueError, match="overwrite the input"):
            doctor(model, folder, output, target)
    with pytest.raises(ValueError, match="overwrite the input"):
        write_model(model, target, target)
    for _ in range(2):
        assert optimize(model, folder / "out.onnx", data=folder)["written"]


def test_data_of_only_small_tensors_is_an_input_too(model_path):
    small_model(model_path, external=True, width=4)
    with pytest.raises(ValueError, match="overwrite the input"):
        write_model(model_path, f"{model_path}_data")


@pytest.mark.parametrize("name", ["out.onnx", "out.onnx.data"])
def test_external_data_needs_plain_files(name, model_path, out, tmp_path):
    (tmp_path / name).symlink_to("real")
    with pytest.raises(ValueError, match="two plain files"):
        write_model(small_model(model_path, external=True), out)
    assert (tmp_path / name).is_symlink()


STOPPED = """
import os, pathlib, sys
from selfgate.onnx.files import load, output_for

model, output, left, how = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]
replace = pathlib.Path.replace

def replace_and_stop(source, destination):
    global left
    replace(source, destination)
    if (left := left - 1) == 0:
        os._exit(9) if how == "killed" else sys.exit(9)

pathlib.Path.replace = replace_and_stop
original = load(model)
with output_for(original, output, None) as destination:
    destination.stage(original)
    destination.commit()
"""


@pytest.mark.parametrize("how", ["killed", "interrupted"])
def test_a_stop_after_any_rename_leaves_the_old_model_or_the_new(how, tmp_path, rng):
    old = small_model(tmp_path / "old.onnx", 1, external=True)
    new = tmp_path / "new.onnx"
    write(new, "y = MatMul(x, w)", "float[N,32] x", "float[N,32] y", w=rng.normal(size=(32, 32)))
    onnx.save(onnx.load(new), new, save_as_external_data=True, location="new.bin")
    x = rng.normal(size=(2, 32)).astype("f4")
    results = [run(path, x=x)[0].tolist() for path in (old, new)]
    for renames in range(1, 6):
        out = tmp_path / f"{renames}/out.onnx"
        out.parent.mkdir()
        write_model(old, out)
        done = subprocess.run([sys.executable, "-c", STOPPED, new, out, str(renames), how])
        assert done.returncode == (0 if renames == 5 else 9)
        assert run(out, x=x)[0].tolist() in results
        if how == "interrupted" or done.returncode == 0:
            assert run(out, x=x)[0].tolist() == results[1]
            assert sorted(out.parent.iterdir()) == [out, out.with_name("out.onnx.data")]


@pytest.mark.parametrize("place_model", [os.symlink, shutil.copy])
def test_a_model_in_the_hugging_face_cache(place_model, tmp_path, out, rng):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir(), snapshot.mkdir(parents=True)
    small_model(blobs / "model.onnx", external=True).rename(blobs / "1a")
    (blobs / "model.onnx_data").rename(blobs / "2b")
    model = snapshot / "model.onnx"
    place_model(blobs / "1a", model)
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2b")
    data = rng.normal(size=(200, 32))
    assert inspect(model, data=data)["sites"][0]["shape"] == [1, 32]
    assert doctor(model, data)["sites"][0]["deviation"] > 0.5
    assert swap(model, out, "hardswish", data=data)["written"]
    assert quantize(model, out, data)["written"]
    assert optimize(model, out)["written"]
    assert diff(model, out)["same"]
    assert diff(small_model(tmp_path / "plain.onnx"), model)["same"]
    with pytest.raises(ValueError, match="overwrite the input"):
        optimize(model, blobs / "2b")
