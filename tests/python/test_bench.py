import json

import numpy as np
import pytest


def test_times_a_real_tensor_beside_the_peers(cli, tmp_path, rng):
    np.save(tmp_path / "x.npy", np.asfortranarray(rng.normal(size=(30, 50)).astype(">f8")))
    done = cli(
        "bench", "--input", tmp_path / "x.npy", "--only", "silu", "--only", "float32", "--json"
    )
    result = json.loads(done.stdout)
    assert result["elements"] == 1500
    forward, backward = result["cells"]
    assert {"selfgate", "PyTorch", "ONNX Runtime"} <= set(forward["ns_per_element"])
    assert 0 < forward["largest_error"]["selfgate"] <= 4
    assert 0 < backward["largest_error"]["PyTorch"] < 100


def test_prints_a_table(cli):
    assert "mish bf16 backward" in cli("bench", "--size", 99, "--only", "mish").stdout


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: np.save(path, np.arange(3)), "dtype int64"),
        (lambda path: np.save(path, np.empty(0)), "0 elements"),
        (lambda path: np.save(path, np.array([{}])), "Python objects"),
        (lambda path: path.write_text("1, 2"), "not a complete NumPy file"),
        (lambda path: path.write_bytes(b""), "not a complete NumPy file"),
    ],
)
def test_bad_files(cli, tmp_path, write, words):
    write(tmp_path / "x.npy")
    assert words in cli("bench", "--input", tmp_path / "x.npy", status=2).stderr
