"""An error gives its cause as plain text, and a status that says whose fault it is."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import selfgate as sg
from onnx import TensorProto, helper
from onnx_models import write
from selfgate.onnx import inspect, optimize
from selfgate.refusals import is_refusal

ESCAPE = "\x1b]0;title\x07"


def test_escape_codes_are_shown_as_text(cli, model_path, out):
    model = onnx.load(write(model_path, "y = Relu(x)"))
    model.graph.node[0].name = ESCAPE
    onnx.save(model, model_path)
    runs = [cli("inspect", model_path), cli("inspect", model_path, ESCAPE, status=2)]
    model.graph.node[0].op_type = "Unknown"
    onnx.save(model, model_path)
    runs.append(cli("optimize", model_path, "-o", out, status=2))
    for done in runs:
        assert r"\x1b]0;title\x07" in done.stdout + done.stderr
        assert "\x1b" not in done.stdout + done.stderr


def test_the_quantizer_prints_no_names(cli, model_path, out, rng, tmp_path):
    weights = {"w": rng.normal(size=(8, 8)), ESCAPE: [1]}
    write(model_path, "y = MatMul(x, w)", "float[N,8] x", "float[N,8] y", **weights)
    np.save(tmp_path / "data", rng.normal(size=(100, 8)))
    assert cli("quantize", model_path, "-o", out, "--data", tmp_path / "data.npy").stderr == ""


def test_names_that_are_not_utf8(model_path, out):
    model = onnx.load(write(model_path, "VVVV = Neg(x) y = Relu(VVVV)"))
    model.graph.node[1].name = "NNNN"
    content, name = model.SerializeToString(), "激活".encode("gbk")
    model_path.write_bytes(content.replace(b"NNNN", name))
    assert inspect(model_path)["sites"][0]["name"] == name.decode(errors="backslashreplace")
    assert optimize(model_path, out)["written"]
    model_path.write_bytes(content.replace(b"VVVV", name))
    with pytest.raises(ValueError, match=r"model\.onnx has the name .* not UTF-8"):
        inspect(model_path)


def nested_ifs(path, depth):
    model = onnx.load(write(path, "y = Relu(x)", "float[2] x, bool c", "float[2] y"))
    graph = model.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "c"
        for branch in ("else_branch", "then_branch"):
            name = f"{branch}{level}"
            result = helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])
            body = helper.make_graph([helper.make_node("Relu", ["x"], [name])], name, [], [result])
            node.attribute.append(helper.make_attribute(branch, body))
        graph = node.attribute[1].g
    path.write_bytes(model.SerializeToString())
    return path


def test_deep_nesting_is_named(model_path):
    assert len(inspect(nested_ifs(model_path, 30), run=False)["sites"]) == 31
    for depth in (31, 40):
        with pytest.raises(ValueError, match="nested over 30 deep"):
            inspect(nested_ifs(model_path, depth))


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("files.sort_nodes = int", 3, "TypeError"),
        ("files.sort_nodes = lambda _: {}['key']", 3, "KeyError"),
        ("files.function_graphs = lambda _: map(numpy.zeros, [-1])", 3, "ValueError"),
        ("files.sort_nodes = lambda _: numpy.stack([])", 3, "ValueError"),
        ("files.sort_nodes = lambda _: selfgate.Activation('sliu')", 2, "sliu"),
        ("files.sort_nodes = miss", 1, "selfgate: over the budget"),
    ],
)
def test_each_kind_of_failure_has_its_status(fault, status, words, model_path):
    program = f"""
import numpy, selfgate.cli, selfgate.errors
from selfgate.onnx import files
def miss(_): raise selfgate.errors.CheckFailed("over the budget")
{fault}
selfgate.cli.main()"""
    command = [sys.executable, "-c", program, "inspect", write(model_path, "y = Relu(x)")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, status == 3)
    assert words in done.stderr


def test_only_selfgates_own_value_errors_are_refusals(model_path):
    model_path.touch()
    for call, refused in [
        (lambda: inspect(model_path), True),
        (lambda: sg.backward("silu", np.ones(2), np.ones(3)), True),
        (lambda: np.ones(2).reshape(3), False),
    ]:
        with pytest.raises(ValueError) as caught:
            call()
        assert is_refusal(caught.value) == refused
