import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    """PyTorch's threads spin, and crawl when the machine has other work."""
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def ultralytics(tmp_path_factory, tmp_path, monkeypatch):
    """The library, kept from the network and from the user's settings, as it uses both unasked."""

    def refuse(*_, **__):
        raise OSError("the tests use no network")

    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, refuse)
    for name in ("getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, refuse)
    monkeypatch.chdir(tmp_path)
    settings = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}
    settings["YOLO_CONFIG_DIR"] = str(tmp_path_factory.mktemp("ultralytics"))
    monkeypatch.setattr(torch, "save", torch.save)  # Its import replaces these two.
    monkeypatch.setattr(Image, "open", Image.open)
    with mock.patch.dict(os.environ, settings):
        import ultralytics

        ultralytics.settings.update(sync=False)
        yield ultralytics
    torch.use_deterministic_algorithms(False)  # Its trainer turns this on.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cli():
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "selfgate", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def browse(tmp_path):
    """The page's document once headless Chromium has loaded it and run any script."""

    def load(path):
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
        command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'browser'}", path.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return load


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("example") / "example.onnx"
    subprocess.run(
        [sys.executable, Path(__file__).parents[2] / "examples/build_model.py", path], check=True
    )
    return path
