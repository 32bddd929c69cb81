"""Every read that a trace made outside its own call, as code that checks them all again."""

import keyword
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

MISSING: Any = object()


def attribute_template(name: str) -> str:
    """Code that reads an attribute of `{0}`."""
    if name.isidentifier() and not keyword.iskeyword(name):
        return f"{{0}}.{name}"
    return "getattr({0}, " + repr(name).replace("{", "{{").replace("}", "}}") + ")"


@dataclass
class _Read:
    stretch: int  # How many calls of unknown code came before it.
    variable: str
    expression: str
    test: str
    sources: list[str]
    subject: str


def is_same(now: Any, then: Any) -> bool:
    """For plain values. 1 is not 1.0, and 0.0 is not −0.0."""
    if type(now) is not type(then):
        return False
    if isinstance(then, tuple):
        return len(now) == len(then) and all(map(is_same, now, then))
    return bool(now == then) and (then != 0 or repr(now) == repr(then))


class Guards:
    """An object from outside is known by the route from `root` that led to it.

    So the guards hold no module, and pass for any other that would be traced alike.
    """

    def __init__(self, root: Any) -> None:
        self.stretch = 0
        self._reads: dict[tuple[int, str], _Read] = {}
        self._constants: dict[str, Any] = {"is_same": is_same}
        self._names: dict[int, str] = {}
        self._outside: dict[int, tuple[str, Any]] = {id(root): ("root", root)}

    def is_outside(self, value: Any) -> bool:
        return id(value) in self._outside

    def constant(self, value: Any) -> str:
        return repr(value) if type(value) in (str, int, bool, type(None)) else self._name(value)

    def _name(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._constants[name] = value
        return name

    def _spell(self, value: Any) -> str:
        return self._outside[id(value)][0] if self.is_outside(value) else self.constant(value)

    def equality(self, value: Any) -> str:
        if value is None or type(value) is bool:
            return f"{{0}} is {value}"
        name = self._name(value)
        return f"{{0}} is {name} or is_same({{0}}, {name})"

    def add(
        self, template: str, operands: Iterable[Any], test: str, subject: str, value: Any = MISSING
    ) -> None:
        """`template`, filled with the operands, has to pass `test`. It gave `value`, if given."""
        sources = [self._spell(operand) for operand in operands]
        expression = template.format(*sources)
        if earlier := self._reads.get((self.stretch, expression)):
            if value is not MISSING:  # Each read of a method makes a new object.
                self._outside.setdefault(id(value), (earlier.variable, value))
            return
        variable = f"v{len(self._reads)}"
        if self.is_outside(value):  # Two routes to one object have to go on meeting.
            test = f"{{0}} is {self._spell(value)}"
            sources.append(self._spell(value))
        elif value is not MISSING:
            self._outside[id(value)] = variable, value
        self._reads[self.stretch, expression] = _Read(
            self.stretch, variable, expression, test.format(variable), sources, subject
        )

    def compile(self, stretch: int | None = None) -> Callable[[Any], str]:
        """A function of the root that names the first thing to have changed, or returns "".

        With `stretch`, it checks only what was read in that one.
        """
        reads = list(self._reads.values())
        tested = {read.variable for read in reads if stretch in (None, read.stretch)}
        needed, lines = set(tested), list[str]()
        for read in reversed(reads):
            if read.variable in needed:
                needed.update(read.sources)
                if read.variable in tested:
                    lines.append(f"if not ({read.test}): return {read.subject!r}")
                lines.append(f"{read.variable} = {read.expression}")
        body = "".join(f"  {line}\n" for line in reversed(lines))
        source = (
            f"def changed(root):\n try:\n{body}  return ''\n"
            " except (AttributeError, LookupError, TypeError, ValueError):\n"
            "  return 'an attribute or child that it reads'"
        )
        names = dict(self._constants)
        exec(compile(source, "<selfgate guards>", "exec"), names)
        return names["changed"]

    def has_reads(self, stretch: int) -> bool:
        return any(read.stretch == stretch for read in self._reads.values())
