import subprocess
import sys

import pytest

FRAMEWORKS = ["torch", "onnx", "keras", "paddle"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_missing_framework_names_its_extra(name):
    last = python(f"import sys; sys.modules['{name}'] = None; import selfgate.{name}").stderr
    assert last.splitlines()[-1].endswith(f"this needs {name}: pip install 'selfgate[{name}]'")


def test_importing_selfgate_loads_no_framework():
    code = f"import sys, selfgate.cli; print(sys.modules.keys() & {FRAMEWORKS})"
    assert python(code).stdout == "set()\n"
