"""Reads a target file: the ops that a runtime takes, and how it likes each activation spelled."""

import ast
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from selfgate import Activation, activations
from selfgate._core import adapters
from selfgate.formulas import in_onnx

FOLDER = Path(__file__).parent
STANDARD_SPELLINGS = FOLDER / "spellings.json"
KEYS: dict[str, tuple[Any, str]] = {
    "source": (str, "text"),
    "ops": (str | list, "op names"),
    "raises_opset_to": (int, "a whole number"),
    "lines_as_norm": (bool, "true or false"),
    "spellings": (dict, "an object"),
    "int8": (dict, "an object"),
}


@dataclass(frozen=True)
class Target:
    name: str
    core: adapters.Target
    spellings: list[ast.expr]  # In the core's order.
    ops: list[list[str]]
    versions: list[int]
    raises_opset_to: int
    int8: dict[str, Any]


def built_in() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json") if path != STANDARD_SPELLINGS)


def _ops_in(spelling: ast.expr, known: set[str]) -> list[str]:
    """In the order that they run. The text is only ever parsed, never executed."""
    match spelling:
        case ast.Call(func=op, args=inputs, keywords=attributes):
            operands = [*inputs, *(attribute.value for attribute in attributes)]
            return [
                *(each for operand in operands for each in _ops_in(operand, known)),
                ast.unparse(op),
            ]
        case ast.NamedExpr(target=ast.Name(id=name), value=value):
            ops = _ops_in(value, known)
            known.add(name)
            return ops
        case ast.Name(id=name) if name in known:
            return []
        case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
            return []
    raise ValueError(f"'{ast.unparse(spelling)}' is not an op, a number, x or a parameter")


def _read(name: str, path: Path, first_opset: Callable[[str], int]) -> Target:
    content = json.loads(path.read_bytes())
    if "ops" not in content or set(content) - set(KEYS):
        raise ValueError(f"it needs the key 'ops', and may have only {', '.join(sorted(KEYS))}")
    for key, value in content.items():
        if not isinstance(value, KEYS[key][0]):
            raise ValueError(f"'{key}' is {json.dumps(value)}; expected {KEYS[key][1]}")
    ops = content["ops"].split() if isinstance(content["ops"], str) else content["ops"]
    if not all(isinstance(op, str) for op in ops):
        raise ValueError(f"'ops' is {json.dumps(ops)}; expected op names")
    if name not in built_in():  # Those may name ops that are newer than the installed ONNX.
        for op in ops:
            first_opset(op)
    core = adapters.Target(set(ops), bool(content.get("lines_as_norm")))
    target = Target(
        name,
        core,
        [],
        [],
        [],
        int(content.get("raises_opset_to", 0)),
        dict(content.get("int8", {})),
    )
    standard = json.loads(STANDARD_SPELLINGS.read_bytes())
    others = {name: in_onnx(Activation(name)) for name in activations() if name not in standard}
    for table in (content.get("spellings", {}), standard, others):
        for activation, texts in table.items():
            f = Activation(activation)
            for text in [texts] if isinstance(texts, str) else texts:
                spelling = ast.parse(text, mode="eval").body
                used = _ops_in(spelling, {"x", *f.parameters})
                in_attribute = any(
                    isinstance(each, ast.keyword) and isinstance(each.value, ast.Name)
                    for each in ast.walk(spelling)
                )
                target.spellings.append(spelling)
                target.ops.append(used)
                target.versions.append(max(map(first_opset, used)))
                core.add_spelling(f, used, target.versions[-1], not in_attribute)
    return target


def read_target(
    given: str | os.PathLike[str], first_opset: Callable[[str], int] = lambda _op: 0
) -> Target:
    """`first_opset` gives the version that brought an op, and raises ValueError if none did."""
    name = str(given)
    path = FOLDER / f"{name.lower()}.json" if name.lower() in built_in() else Path(given)
    if not path.is_file():
        raise ValueError(
            f"unknown target '{name}'; give a JSON file or one of {', '.join(built_in())}"
        )
    try:
        return _read(name.lower() if name.lower() in built_in() else name, path, first_opset)
    except (ValueError, TypeError, SyntaxError, AttributeError) as error:
        raise ValueError(f"{path} is not a valid target file: {error}") from None
