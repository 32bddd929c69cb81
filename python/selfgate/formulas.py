"""An activation's formula, which its C++ file states, in a framework that has no op for it."""

import ast
import math
from collections.abc import Callable, Mapping
from typing import Any

import selfgate

Formula = Callable[..., Any]
WORDS = ("sigmoid", "tanh", "softplus", "exp", "log", "erf", "abs", "clip")
ONNX_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow"}


def in_framework(special: Mapping[str, Formula], own: Any, *helpers: Any) -> dict[str, Formula]:
    """For each activation, a function of x and its parameters: from `special`, else its namesake in
    the module `own`, else its formula over the modules' functions."""
    words = {
        word: getattr(home, word)
        for home in (own, *helpers)
        for word in WORDS
        if hasattr(home, word)
    }

    def written_out(f: selfgate.Activation) -> Any:
        source = f"lambda {', '.join(['x', *f.parameters])}: {f.formula}"
        return eval(source, words | {"sqrt": math.sqrt, "pi": math.pi})

    # Where a framework has a `swish`, it takes no β.
    return {
        name: special.get(name)
        or (name != "swish" and getattr(own, name, None))
        or written_out(selfgate.Activation(name))
        for name in selfgate.activations()
    }


def in_onnx(f: selfgate.Activation) -> str:
    """As a target file spells it."""

    def spell(node: ast.expr) -> str:
        if isinstance(node, ast.BinOp):
            return f"{ONNX_OPERATORS[type(node.op)]}({spell(node.left)}, {spell(node.right)})"
        if isinstance(node, ast.UnaryOp) and not isinstance(node.operand, ast.Constant):
            return f"Neg({spell(node.operand)})"
        if isinstance(node, ast.Call):
            return f"{ast.unparse(node.func).capitalize()}({', '.join(map(spell, node.args))})"
        return repr(math.pi) if ast.unparse(node) == "pi" else ast.unparse(node)

    return spell(ast.parse(f.formula, mode="eval").body)
