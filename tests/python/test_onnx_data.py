"""An option is applied or refused, and no file is skipped without being counted."""

import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from onnx_models import write
from PIL import Image
from selfgate.onnx import Images, doctor
from selfgate.onnx.data import Input, Samples, inputs_of
from selfgate.onnx.files import load

NCHW, NHWC = [None, 3, 4, 6], [None, 4, 6, 3]
AS_IS = Images(1)


def samples(shape, data, images=None):
    return Samples([Input("x", np.dtype("f4"), shape)], data, images)


def values(shape, data, images=None):
    return np.concatenate([feed["x"] for feed in samples(shape, data, images)])


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 256, (10, 4, 6, 3), "u1")


@pytest.fixture
def photos(tmp_path, pixels):
    folder = tmp_path / "photos"
    folder.mkdir()
    for k, each in enumerate(pixels):
        Image.fromarray(each).save(folder / f"{k}.png")
    return folder


@pytest.mark.parametrize(("shape", "axes"), [(NCHW, (0, 3, 1, 2)), (NHWC, (0, 1, 2, 3))])
def test_pixels_in_an_array_are_treated_as_images_are(shape, axes, pixels, photos):
    images = Images([1 / 50, 1 / 60, 1 / 70], [120, 110, 100], size=(4, 6))
    right = ((pixels - np.array([120.0, 110, 100])) / [50, 60, 70]).transpose(axes)
    for data in (photos, pixels.transpose(axes)):
        np.testing.assert_allclose(values(shape, data, images), right, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "images", "words"),
    [
        ("f4", Images(1 / 255), "holds float32"),
        ("u1", Images(mean=100), "need --scale"),
        ("u1", Images(1, size=(8, 8)), "not resized"),
        ("u1", Images(1, channel_order="bgr"), "--channel-order cannot"),
        ("u1", Images([1 / 255] * 2), "1 value, or 3"),
        ("u1", Images(2, 0.5), "0 to 255"),
    ],
)
def test_options_that_an_array_cannot_take(dtype, images, words, pixels):
    with pytest.raises(ValueError, match=words):
        samples(NHWC, pixels.astype(dtype), images)


@pytest.mark.parametrize(
    ("shape", "images", "words"),
    [
        (NCHW, Images(1, size=(8, 8)), "--size 8,8 does not fit"),
        ([None, 3, None, None], Images(1, size=(5, 8, 8)), "a height and a width"),
        ([None, 3, None, None], Images(1, size=(1, 8, 8)), "does not fit"),
        ([None, 1, 4, 6], Images(1, channel_order="bgr"), "grey"),
        ([None, 4, 6], AS_IS, "cannot feed"),
        ([None, 5, 4, 6], AS_IS, "cannot feed"),
        (NCHW, Images(0), "must not be 0"),
        (NCHW, Images(1, np.nan), "finite"),
    ],
)
def test_options_that_images_cannot_take(shape, images, words, photos):
    with pytest.raises(ValueError, match=words):
        samples(shape, photos, images)


IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CLIP = np.array([0.48145466, 0.4578275, 0.40821073]), np.array([0.26862954, 0.26130258, 0.27577711])
HALVES = np.array([0.5]), np.array([0.5])


@pytest.mark.parametrize(("mean", "deviation"), [IMAGENET, CLIP, HALVES])
def test_other_units_are_refused_with_the_right_numbers(mean, deviation, photos, pixels):
    for wrong in [
        Images(1 / deviation, mean),
        Images(deviation, mean),
        Images(1 / deviation, 255 * mean),
        Images(1 / (255 * deviation), mean),
        Images(255 * deviation, 255 * mean),
    ]:
        with pytest.raises(ValueError, match="0 to 255") as refusal:
            samples(NHWC, photos, wrong)
        means, scales = re.search(r"--mean (\S+) --scale (\S+)", str(refusal.value)).groups()
        advised = Images(
            [1 / float(each.removeprefix("1/")) for each in scales.split(",")],
            [float(each) for each in means.split(",")],
        )
        right = (pixels / 255 - mean) / deviation
        np.testing.assert_allclose(values(NHWC, photos, advised), right, atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "mean"),
    [(1, 0), (1 / 255, 0), (1 / 127.5, 127.5), (1, [104, 117, 123]), (0.017, 114), (257, 0)],
)
def test_honest_units(scale, mean, photos, pixels):
    right = (pixels - np.array(mean, float)) * scale
    np.testing.assert_allclose(values(NHWC, photos, Images(scale, mean)), right, rtol=1e-6)


def test_options_on_the_command_line(cli, model_path, photos):
    write(model_path, "y = Relu(x)", "float[N,3,H,W] x", "float[N,3,H,W] y")
    for options, words in [
        (["--scale", "1/255"], "there is none"),
        (["--size", "8"], "there is none"),
        (["--data", photos, "--scale", "1", "--size", "1,3,8,8"], "a height and a width"),
        (["--shape", "x=1,3,8,8", "--shape", "x=1,3,4,4"], "twice"),
        (["--shape", "1,3,8,8", "--no-run"], "--no-run"),
    ]:
        assert words in cli("inspect", model_path, *options, status=2).stderr
    with pytest.raises(ValueError, match="there is none"):
        doctor(model_path, images=Images(1 / 255))


@pytest.mark.parametrize("size", [(8, 5), (3, 8, 5), (8, 5, 3)])
def test_a_size_may_name_the_channels(size, photos):
    found = samples([None, 3, None, None], photos, Images(1, size=size))
    assert found[0]["x"].shape == (1, 3, 8, 5)


def test_a_shape_needs_no_name_for_the_only_input(cli, model_path):
    write(model_path, "y = Relu(x)")
    assert "[8]" in "".join(cli("inspect", model_path, "--shape", "8", "--json").stdout.split())
    write(model_path, "y = Add(x, z)", "float[N] x, float[N] z")
    with pytest.raises(ValueError, match=r"needs its input's name.*'x', 'z'"):
        inputs_of(load(model_path), {"": [8]})


def test_every_entry_of_a_folder_is_read_or_counted(photos, tmp_path, model_path):
    folder = tmp_path / "set"
    (folder / ".ipynb_checkpoints").mkdir(parents=True)
    picture = Image.open(photos / "0.png")
    picture.save(folder / ".ipynb_checkpoints/0.png")
    for name in ("a.ppm", "b.gif", "c.tga", "d.JPEG"):
        picture.save(folder / name)
    picture.save(folder / "no suffix", "png")
    picture.resize((300, 300)).save(folder / "cut.jpg")
    os.truncate(folder / "cut.jpg", (folder / "cut.jpg").stat().st_size * 2 // 3)
    (folder / "labels.txt").write_text("cat")
    os.mkfifo(folder / "pipe.png")
    for name, target in {"cats": photos, "loop": folder, "up": tmp_path, "gone": "?"}.items():
        (folder / name).symlink_to(target)
    found = samples(NCHW, folder, AS_IS)
    facts = found.facts()
    assert len(list(found)) == facts["samples"] == 15
    assert found[1:3].facts() == facts
    reasons = {Path(each["path"]).name: each["why"] for each in facts["skipped"]}
    assert set(reasons) == {
        *(".ipynb_checkpoints", "cut.jpg", "labels.txt", "pipe.png", "loop", "up", "gone")
    }
    assert "truncated" in reasons["cut.jpg"]
    write(model_path, "y = Relu(x)", "float[N,3,4,6] x", "float[N,3,4,6] y")
    report = doctor(model_path, folder, images=AS_IS)
    assert report["samples"] == 15 and "Skipped: 7" in report.verdict()


def test_nothing_readable_names_the_cause(tmp_path):
    (tmp_path / "a.gif").write_bytes(b"GIF89a" + bytes(20))
    for data in (tmp_path, tmp_path / "a.gif"):
        with pytest.raises(ValueError, match=r"a\.gif.*unsupported image type"):
            samples(NCHW, data, AS_IS)


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        ("png", "u2", 65535),
        ("pgm", "u2", 65535),
        ("tif", "u2", 65535),
        ("tif", "f4", 1),
        ("tif", "f4", 255),
        ("tif", "i4", 255),
        ("tif", "i4", 65535),
    ],
)
def test_deep_pixels(suffix, dtype, white, pixels, tmp_path):
    grey, path = pixels[0, ..., 0], tmp_path / f"deep.{suffix}"
    Image.fromarray((grey * (white / 255)).astype(dtype)).save(path)
    np.testing.assert_array_equal(values([1, 1, 4, 6], path, AS_IS)[0, 0], grey)


@pytest.mark.parametrize(("dtype", "value"), [("i4", 70000), ("f4", 1.5), ("f4", -0.5)])
def test_deep_pixels_of_an_unknown_range(dtype, value, tmp_path):
    Image.fromarray(np.full((4, 6), value, dtype)).save(tmp_path / "deep.tif")
    with pytest.raises(ValueError, match="white is unknown"):
        samples(NCHW, tmp_path / "deep.tif", AS_IS)


def test_a_fixed_batch(photos, pixels, tmp_path):
    parts = tmp_path / "parts"
    parts.mkdir()
    np.save(parts / "0", pixels[0])
    np.savez(parts / "1", x=pixels[1:7])
    np.save(parts / "2", pixels[7:])
    for data in (photos, pixels, parts):
        found = samples([4, 4, 6, 3], data, AS_IS)
        np.testing.assert_array_equal([feed["x"] for feed in found], [pixels[:4], pixels[4:8]])
        assert (found.facts()["samples"], len(found.facts()["skipped"])) == (8, 2)
    assert samples([5, 4, 6, 3], pixels.reshape(2, 5, 4, 6, 3)).facts()["samples"] == 10
    with pytest.raises(ValueError, match=r"takes 16 samples .* only 10"):
        samples([16, 4, 6, 3], photos, AS_IS)


def test_inputs_without_a_batch_axis(photos, pixels):
    for data in (photos, pixels):
        found = samples([4, 6, 3], data, AS_IS)
        np.testing.assert_array_equal([feed["x"] for feed in found], pixels)
        assert found.facts() == {"samples": 10, "skipped": []}
    assert "last 4 rows" in samples([8], np.ones(20)).facts()["skipped"][0]["what"]


def test_an_input_of_unknown_rank_gets_whole_images(photos):
    assert samples(None, photos, Images(1, size=(4, 6)))[0]["x"].shape == (1, 3, 4, 6)


def test_the_other_layout_is_named(pixels):
    for data in (pixels, pixels[0]):
        with pytest.raises(ValueError, match=r"channels last \(NHWC\) and the model .* \(NCHW\)"):
            samples([None, 3, None, None], data)
    with pytest.raises(ValueError, match=r"channels first \(NCHW\)"):
        samples(NHWC, pixels.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("key", ["x", "images"])
def test_unused_objects_in_an_archive(key, pixels, tmp_path):
    np.savez(tmp_path / "a", **{key: pixels}, names=np.array(["cat", None]))
    np.testing.assert_array_equal(values(NHWC, tmp_path / "a.npz"), pixels)


def test_a_mask_may_hold_minus_infinity():
    assert values([None, 2], np.array([[0, -np.inf]])).tolist() == [[0, -np.inf]]
    with pytest.raises(ValueError, match="infinity"):
        values([None, 2], np.array([[1.5, -np.inf]]))


def test_a_sequence_input_gets_each_sample_as_a_list():
    (feed,) = Samples([Input("x", np.dtype("f4"), [2], is_sequence=True)], np.ones((1, 2)))
    assert [each.tolist() for each in feed["x"]] == [[1, 1]]


def test_archives_are_unpacked_once_and_not_held(tmp_path, rng, monkeypatch):
    rows = np.arange(1000, dtype="f4")[:, None] + np.zeros(4096, "f4")
    for k, part in enumerate(np.split(rows, 20)):
        np.savez_compressed(tmp_path / f"{k:02}", x=part)
    loads, np_load = [], np.load
    monkeypatch.setattr(np, "load", lambda path, **how: loads.append(path) or np_load(path, **how))
    order = rng.permutation(len(rows)).tolist()
    tracemalloc.start()
    read = [int(feed["x"][0, -1]) for feed in samples([None, 4096], tmp_path).subset(order)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (read, len(loads)) == (order, 20)
    assert peak < rows.nbytes / 3
