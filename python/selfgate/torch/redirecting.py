"""Points chosen calls in a module's methods, such as `F.gelu(x)`, at another activation.

The method is compiled again with those calls changed. Nothing is traced, so the rest of it runs as
written, whatever it branches on.
"""

import ast
import copyreg
import functools
import linecache
import types
from collections.abc import Callable, Iterator
from itertools import islice
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn

from selfgate.torch import calls
from selfgate.torch.native import Function
from selfgate.torch.observation import Origin
from selfgate.torch.outline import FUNCTIONS, activation_of, name_of


class Place(NamedTuple):
    """One of a method's calls of a function. It names no line, so it outlasts other edits."""

    owner: str  # The name of the class that defines the method.
    method: str
    function: str
    number: int
    total: int


Redirects = tuple[tuple[Place, Function], ...]


def _name_of(callee: Any) -> str | None:
    """A global module that is just an activation, as transformers' `gelu` is, counts too."""
    if isinstance(callee, nn.Module) and not getattr(callee, "inplace", False):
        return name if (name := activation_of(callee)) in FUNCTIONS else None
    return name_of(callee)


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def _layers(function: Any, outer: tuple[Any, ...] = ()) -> Iterator[FunctionType]:
    """A function, then those that its decorators wrap."""
    if isinstance(function, FunctionType) and function not in outer:
        yield function
        for inner in _closure(function).values():
            yield from _layers(inner, (*outer, function))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def names_in(function: FunctionType) -> set[str]:
    """The globals and attributes that it reads, under any decorators."""
    codes = (code for layer in _layers(function) for code in _nested(layer.__code__))
    return {name for code in codes for name in code.co_names}


def _counterpart(code: CodeType, tree: ast.Module) -> CodeType | None:
    compiled = _nested(compile(tree, code.co_filename, "exec", dont_inherit=True))
    key = code.co_name, code.co_firstlineno
    return next((each for each in compiled if (each.co_name, each.co_firstlineno) == key), None)


def _definition(function: FunctionType) -> tuple[ast.Module, ast.FunctionDef] | None:
    """A new tree of its file, if that still compiles to the code that runs."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
        if _counterpart(code, tree) != code:
            return None
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if first == code.co_firstlineno:
                return tree, node
    return None


def _calls_in(function: FunctionType, definition: ast.FunctionDef) -> dict[str, list[ast.Call]]:
    known = function.__globals__ | _closure(function)
    own = {name for code in _nested(function.__code__) for name in code.co_varnames}

    def value_of(node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute) and isinstance(
            holder := value_of(node.value), types.ModuleType
        ):
            return vars(holder).get(node.attr)
        return known.get(node.id) if isinstance(node, ast.Name) and node.id not in own else None

    found: dict[str, list[ast.Call]] = {}
    nodes = (node for line in definition.body for node in ast.walk(line))
    for node in sorted((x for x in nodes if isinstance(x, ast.Call)), key=_end):
        if name := _name_of(value_of(node.func)):
            found.setdefault(name, []).append(node)
    return found


def _end(node: ast.Call) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _undecorated(owner: type, method: str) -> FunctionType | None:
    named = [x for x in _layers(vars(owner).get(method)) if x.__code__.co_name == method]
    return named[-1] if named and named[-1].__code__.co_argcount else None


@functools.cache
def _places_of(owner: type) -> dict[Place, tuple[CodeType, ast.Call]]:
    places = {}
    for method in vars(owner):
        function = _undecorated(owner, method)
        if function is None or not any(
            name.removesuffix("_") in FUNCTIONS or name_of(function.__globals__.get(name))
            for name in names_in(function)
        ):
            continue
        source = _definition(function)
        for name, nodes in (_calls_in(function, source[1]) if source else {}).items():
            for number, node in enumerate(nodes):
                place = Place(owner.__name__, method, name, number, len(nodes))
                places[place] = function.__code__, node
    return places


def original_class(module: nn.Module) -> Any:
    kind = getattr(type(module), "_selfgate_base", type(module))
    return vars(kind).get("_selfgate_original", kind)


def places_in(module: nn.Module) -> dict[Place, tuple[CodeType, ast.Call]]:
    """The calls that can be redirected. A method that the instance overrides has none."""
    return {
        place: source
        for owner in original_class(module).__mro__
        for place, source in _places_of(owner).items()
        if place.method not in vars(module)
    }


def place_of(module: nn.Module, origin: Origin) -> Place | None:
    found = {
        place: node
        for place, (code, node) in places_in(module).items()
        if code.co_filename == origin.code.co_filename
        and node.lineno <= origin.line <= _end(node)[0]
    }
    if hasattr(origin.code, "co_positions"):  # Python 3.10 knows only the line.
        _, line, _, column = next(islice(origin.code.co_positions(), origin.offset // 2, None))
        found = {place: node for place, node in found.items() if _end(node) == (line, column)}
    return next(iter(found)) if len(found) == 1 else None


def _stand_in(name: str, f: Function) -> Callable[..., Tensor]:
    def activation(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if calls.writes_first_argument(name, (input, *args), kwargs):
            return input.copy_(f.native(input.clone()))
        return f.native(input)

    return activation


def _with_code(function: Any, inner: FunctionType, code: CodeType) -> FunctionType:
    """A copy of a decorated function, in which `inner` has other code."""

    def cell_for(cell: CellType) -> CellType:
        content = None if cell == CellType() else cell.cell_contents
        wraps = function is not inner and inner in _layers(content, (function,))
        return CellType(_with_code(content, inner, code)) if wraps else cell

    made = FunctionType(
        code if function is inner else function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        tuple(map(cell_for, function.__closure__ or ())),
    )
    made.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(made, function)
    del vars(made)["__wrapped__"]
    if "__wrapped__" in vars(function):
        vars(made)["__wrapped__"] = cell_for(CellType(function.__wrapped__)).cell_contents
    return made


def _redirected(owner: type, method: str, names: dict[Place, str]) -> FunctionType:
    inner = _undecorated(owner, method)
    source = inner and _definition(inner)
    if not inner or not source:
        raise ValueError(f"the source of {owner.__name__}.{method} has changed since its import")
    tree, definition = source
    found = _calls_in(inner, definition)
    for place, name in names.items():
        if (place.owner, place.method) == (owner.__name__, method):
            instance = ast.Name(inner.__code__.co_varnames[0], ast.Load())
            found[place.function][place.number].func = ast.Attribute(instance, name, ast.Load())
    code = _counterpart(inner.__code__, ast.fix_missing_locations(tree))
    assert code is not None
    return _with_code(vars(owner)[method], inner, code)


@functools.cache
def _metaclass(base: type) -> Any:
    """Through it a made class is pickled as the call that makes it."""
    made: Any = type(base.__name__, (base,), {})
    copyreg.pickle(made, lambda kind: (subclass, (kind._selfgate_original, kind._selfgate_calls)))
    return made


@functools.cache
def subclass(base: type, redirects: Redirects) -> type:
    names = {place: f"_selfgate_call_{k}" for k, (place, _) in enumerate(redirects)}
    known = {place for owner in base.__mro__ for place in _places_of(owner)}
    for place in names.keys() - known:
        raise ValueError(
            f"{place.owner}.{place.method} called {place.function} {place.total} times when it was "
            "swapped. It no longer does, or its source is not at hand"
        )

    def members(owner: type) -> dict[str, Any]:
        methods = {place.method for place in names if place in _places_of(owner)}
        return {method: _redirected(owner, method, names) for method in methods}

    def derive(meta: Any, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        label = {"__module__": bases[0].__module__, "__qualname__": bases[0].__qualname__}
        return meta(bases[0].__name__, bases, members | label)

    # Each goes just before the class that it stands for, where `super()` finds it.
    inherited = [derive(type(x), (x,), own) for x in base.__mro__[1:] if (own := members(x))]
    own = members(base) | {"_selfgate_original": base, "_selfgate_calls": redirects}
    own |= {names[place]: staticmethod(_stand_in(place.function, f)) for place, f in redirects}
    return derive(_metaclass(type(base)), (base, *inherited), own)


def redirect(module: nn.Module, redirects: dict[Place, Function]) -> None:
    """They are added to any that the module has."""
    merged = dict(getattr(type(module), "_selfgate_calls", ())) | redirects
    module.__class__ = subclass(original_class(module), tuple(sorted(merged.items())))
