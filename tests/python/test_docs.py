"""Runs the examples of each page in order, and follows its links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selfgate.onnx.data import inputs_of
from selfgate.onnx.files import load
from selfgate.onnx.target import load_target

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAM = """#include <selfgate/selfgate.hpp>
#include <vector>
int main() {{ std::vector<float> gate(4), up(4), y(4); {{ {} }} }}"""


def examples(language):
    found = {
        page: re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S) for page in PAGES
    }
    if language == "sh":  # Set-up and installing have checks of their own.
        found = {
            page: [x for x in blocks if re.search("^selfgate", x, re.M)]
            for page, blocks in found.items()
        }
    cases = [pytest.param("\n".join(x), id=page.name) for page, x in found.items() if x]
    return pytest.mark.parametrize("code", cases)


def run(folder, *command, **environment):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub("```.*?```", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall("^#+ (.*)", linked.read_text(), re.M) if anchor else []
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings),
        ]


@examples("python")
def test_python(code, tmp_path):
    (tmp_path / "page.py").write_text(code)
    run(tmp_path, sys.executable, "page.py", OMP_NUM_THREADS="1")


@examples("sh")
def test_commands(code, tmp_path, example, rng):
    shutil.copy(example, tmp_path / "model.onnx")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "photos").mkdir()
    pixels = rng.integers(0, 256, (20, *inputs_of(load(example))[0].shape[2:], 3), np.uint8)
    np.save(tmp_path / "samples.npy", pixels.transpose(0, 3, 1, 2) / 127.5 - 1)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"photos/{index}.jpg")
    run(tmp_path, "bash", "-ec", code, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@examples("cpp")
def test_cpp(code, tmp_path):
    (tmp_path / "page.cc").write_text(PROGRAM.format(re.sub("#include.*", "", code)))
    library = ROOT / "build/main"
    run(tmp_path, "c++", "-std=c++20", f"-I{ROOT}/include", "page.cc", f"-L{library}", "-lselfgate")
    run(tmp_path, "./a.out", LD_LIBRARY_PATH=str(library))


@examples("json")
def test_target_file(code, tmp_path):
    (tmp_path / "mine.json").write_text(code)
    assert load_target(tmp_path / "mine.json").ops[0] == ["Sigmoid", "Mul"]
