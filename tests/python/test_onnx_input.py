"""Models and data as users really have them."""

import numpy as np
import onnx
import pytest
import torch
from onnx_models import ops, write
from PIL import Image
from selfgate.onnx import Images, diff, optimize
from selfgate.onnx.data import Samples, inputs_of
from selfgate.onnx.files import load


def samples(model, data, images=None):
    return list(Samples(inputs_of(load(model)), data, images))


def external(example, path):
    onnx.save(
        onnx.load(example),
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    return path


def relocated(example, path, location):
    model = onnx.load(external(example, path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def linked_outside(example, path):
    relocated(example, path, "link")
    (path.parent / "link").symlink_to(example)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda example, path: path.write_bytes(example.read_bytes()[:5000]), "truncated"),
        (lambda example, path: path.write_bytes(b""), "empty"),
        (
            lambda example, path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
            "Git LFS pointer",
        ),
        (lambda example, path: torch.save({}, path), "PyTorch .pt"),
        (
            lambda example, path: external(example, path).with_name("weights.bin").unlink(),
            "is missing",
        ),
        (
            lambda example, path: external(example, path).with_name("weights.bin").write_text("x"),
            "truncated",
        ),
        (
            lambda example, path: relocated(example, path, "../weights.bin"),
            "outside the model's folder",
        ),
        (
            lambda example, path: relocated(example, path, str(example)),
            "outside the model's folder",
        ),
        (linked_outside, "outside the model's folder"),
        (lambda example, path: write(path, "a = Add(x, y) y = Relu(a)"), "cycle"),
        (lambda example, path: write(path, "y = local.Odd(x)"), "Odd"),
        (lambda example, path: write(path, "y = Relu(nowhere)"), "nowhere"),
        (lambda example, path: write(path, "y = Relu(x)", opset=7), "opset 7"),
        (
            lambda example, path: write(path, "y = Reshape(x, k)", dtype="i8", k=[7]),
            "pass --shape for input 'x'",
        ),
    ],
)
def test_bad_models(make, words, cli, example, model_path, out, tmp_path):
    make(example, model_path)
    before = set(tmp_path.iterdir())
    (line,) = cli("optimize", model_path, "-o", out, status=2).stderr.splitlines()
    assert words in line
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"ops": "Relu Hardswish"}', "no op 'Hardswish'"),
        ('{"ops": "Relu", "raises_opset_to": Infinity}', "expected a whole number"),
        ('{"ops": "Relu", "spellings": {"silu": "Relu(x + 1)"}}', "is not an op"),
    ],
)
def test_bad_target_files(text, words, example, out, tmp_path):
    (tmp_path / "target.json").write_text(text)
    with pytest.raises(ValueError, match=words):
        optimize(example, out, tmp_path / "target.json")


def test_shape_option(cli, model_path, out):
    write(model_path, "y = Reshape(x, k)", dtype="i8", k=[7])
    cli("optimize", model_path, "-o", out, "--shape", "x=7")
    assert (
        "no input 'z'" in cli("optimize", model_path, "-o", out, "--shape", "z=7", status=2).stderr
    )


def test_the_input_is_never_overwritten(example, model_path, out):
    external(example, model_path)
    out.symlink_to(model_path)
    for output in (model_path, out, model_path.with_name("weights.bin")):
        with pytest.raises(ValueError, match="overwrite the input"):
            optimize(model_path, output)


def test_external_data_moves_with_the_output(example, model_path, tmp_path):
    moved = tmp_path / "elsewhere/out.onnx"
    moved.parent.mkdir()
    optimize(external(example, model_path), moved, "litert")
    model_path.with_name("weights.bin").unlink()
    assert sorted(path.name for path in moved.parent.iterdir()) == ["out.onnx", "out.onnx.data"]
    assert moved.stat().st_size < 20000
    assert diff(example, moved)["same"]


def test_nodes_out_of_order(model_path, out):
    optimize(write(model_path, "y = Mul(x, t) t = Tanh(s) s = Softplus(x)"), out, "ncnn")
    assert ops(out) == ["Mish"]


def test_every_way_to_save_the_same_samples(model_path, tmp_path, rng):
    write(model_path, "y = Relu(x)", "float[N,2,3] x", "float[N,2,3] y")
    x = rng.normal(size=(4, 2, 3)).astype("f4")
    for name, array in {
        "plain": x,
        "double": x.astype(">f8"),
        "fortran": np.asfortranarray(x),
        "batches": x[:, None],
    }.items():
        np.save(tmp_path / name, array)
    np.savez_compressed(tmp_path / "named", x=x, labels=np.arange(4))
    np.savez(tmp_path / "unnamed", x)
    (tmp_path / "folder").mkdir()
    for k in range(4):
        np.save(tmp_path / f"folder/{k}", x[k] if k % 2 else x[k : k + 1])
    (tmp_path / "folder/._0.npy").write_text("from macOS")
    for data in (*tmp_path.glob("*.np?"), tmp_path / "folder", x, {"x": x}):
        np.testing.assert_array_equal([feed["x"] for feed in samples(model_path, data)], x[:, None])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (
            {"x": np.ones((2, 4)), "n": np.ones(2)},
            r"shape \[2, 4\], which does not fit input 'x' of shape \[\?, 3\]",
        ),
        ({"x": np.ones((2, 3))}, "lacks input 'n'"),
        ({"x": np.ones((2, 3)), "n": np.ones(3)}, r"\[2, 3\] samples"),
        ({"x": np.ones((1, 3)), "n": np.array([0.5])}, "cannot hold as int64"),
        ({"x": np.full((1, 3), 1e99), "n": np.ones(1)}, "NaN or infinity"),
        ({"x": np.ones((0, 3)), "n": np.ones(0)}, "does not fit"),
        ({"x": np.array([[None] * 3]), "n": np.ones(1)}, "Python objects"),
    ],
)
def test_bad_data(data, words, model_path, tmp_path):
    write(model_path, "y = Relu(x)", "float[N,3] x, int64 n", "float[N,3] y")
    np.savez(tmp_path / "data", **data)
    with pytest.raises(ValueError, match=words):
        samples(model_path, tmp_path / "data.npz")


def test_images(cli, model_path, out, tmp_path):
    Image.new("RGBA", (9, 5), (10, 20, 30, 255)).save(tmp_path / "a.PNG")
    Image.new("I;16", (9, 5), 20 << 8).save(tmp_path / "b.png")
    write(model_path, "y = Relu(x)", "float[N,3,H,W] x", "float[N,3,H,W] y")
    colour, grey = samples(model_path, tmp_path, Images(0.5, [0, 10, 10], "bgr", (2, 4)))
    assert colour["x"].shape == (1, 3, 2, 4)
    assert (colour["x"][0, :, 0, 0].tolist(), grey["x"][0, :, 0, 0].tolist()) == (
        [15, 5, 0],
        [10, 5, 5],
    )
    command = ("optimize", model_path, "-o", out, "--data", tmp_path)
    assert "need --scale" in cli(*command, status=2).stderr
    assert "need --size" in cli(*command, "--scale", "1/255", status=2).stderr
    cli(*command, "--scale", "1/255", "--size", "8,6")
    write(model_path, "y = Relu(x)", "uint8[1,2,4,3] x", "uint8[1,2,4,3] y")
    assert samples(model_path, tmp_path, Images(1))[0]["x"][0, 1, 3].tolist() == [10, 20, 30]
