"""Turns traced nodes into a Python function.

fx's own code names functions by their paths, and so would run whatever was patched in later.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from selfgate.torch.guards import attribute_template

_SYMBOLS = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"}


class _Writer:
    def __init__(self, inputs: Sequence[fx.Node]) -> None:
        self.variables = {node: f"x{k}" for k, node in enumerate(inputs)}
        self.constants: dict[str, Any] = {}

    def value(self, value: Any) -> str:
        if isinstance(value, fx.Node):
            return self.variables[value]
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.value(k)}: {self.value(v)}' for k, v in value.items())}}}"
        if type(value) is tuple:
            return f"({''.join(f'{self.value(item)}, ' for item in value)})"
        if type(value) is slice:
            return f"slice{self.value((value.start, value.stop, value.step))}"
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def expression(self, node: fx.Node) -> str:
        args = list(map(self.value, node.args))
        if node.op == "call_function":
            if symbol := _SYMBOLS.get(node.target):  # type: ignore[arg-type]
                return f" {symbol} ".join(args)
            callee = self.value(node.target)
        elif node.op == "call_method":
            callee = attribute_template(str(node.target)).format(args.pop(0))
        else:
            *path, name = str(node.target).split(".")
            owner = "root" + "".join(f"._modules[{step!r}]" for step in path)
            if node.op == "get_attr" and not node.meta.get("is_module"):
                return attribute_template(name).format(owner)
            callee = f"{owner}._modules[{name!r}]"
            if node.op == "get_attr":
                return callee
        keywords = [f"**{self.value(dict(node.kwargs))}"] if node.kwargs else []
        return f"{callee}({', '.join(args + keywords)})"


def function_of(
    inputs: Sequence[fx.Node],
    steps: Sequence[fx.Node],
    result: Any,
    after: Mapping[fx.Node, Callable[[Any], None]] | None = None,
) -> Callable[..., Any]:
    """A function of the module and the inputs. `after` has what to call with the module, and when.

    It lets go of each value after its last use.
    """
    writer = _Writer(inputs)
    last_use = {node: node for node in steps}
    last_use |= {source: node for node in steps for source in node.all_input_nodes}
    fx.node.map_arg(result, lambda node: last_use.pop(node, node))
    dying: dict[fx.Node, list[fx.Node]] = {}
    for source, node in last_use.items():
        dying.setdefault(node, []).append(source)
    lines = [f"def forward({', '.join(['root', *writer.variables.values()])}):"]
    for node in steps:
        expression = writer.expression(node)
        writer.variables[node] = f"x{len(writer.variables)}"
        lines.append(f"{writer.value(node)} = {expression}")
        lines += [f"del {writer.value(source)}" for source in dying.get(node, ())]
        if after and node in after:
            lines.append(f"{writer.value(after[node])}(root)")
    lines.append(f"return {writer.value(result)}")
    exec(compile("\n ".join(lines), "<selfgate forward>", "exec"), writer.constants)
    return writer.constants["forward"]
