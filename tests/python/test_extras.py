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


def test_doctor_reads_a_target_without_onnx(tmp_path):
    own = tmp_path / "own.json"
    own.write_text('{"ops": "Add Mul Relu"}')
    result = python(f"""
import sys
sys.modules["onnx"] = sys.modules["onnxruntime"] = None
import torch, selfgate.torch as sgt
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU(), torch.nn.Linear(4, 4))
for target in ("openvino", {str(own)!r}):
    report = sgt.doctor(model, torch.randn(64, 4), target=target)
    print("target" in [finding.rule for finding in report.findings])
""")
    assert result.stdout.split() == ["False", "True"], result.stderr
