"""The tracer's Python against the real one. Nothing here depends on PyTorch."""

import collections
import contextlib
import dataclasses
import functools
import math
import types

import pytest
from selfgate.torch.auditing import Auditor
from selfgate.torch.bytecode import TraceError

GAIN = 2
LOG = []
Pair = collections.namedtuple("Pair", "low high")


class Concrete(Auditor):
    def is_symbolic(self, value):
        return False

    def defer(self, function, /, *args, **kwargs):
        raise AssertionError("nothing is symbolic")


@dataclasses.dataclass
class Sizes:
    width: int = 4


class Aliased:
    """Reads its attributes as the configs of transformers do."""

    aliases = {"hidden": "n_embd"}  # noqa: RUF012
    n_embd = 8

    def __getattribute__(self, key):
        if key != "aliases" and key in super().__getattribute__("aliases"):
            key = super().__getattribute__("aliases")[key]
        return super().__getattribute__(key)


class Dotted(dict):
    def __getattr__(self, name):
        return self[name]


class Base:
    scale = 3

    def total(self, x, *, bias=1):
        return x * self.scale + bias


class Thing(Base):
    def __init__(self):
        self.items, self.table, self.pair = [1, 2, 3], {"a": 1, "b": 2}, Pair(0, 6)
        self.nested = types.SimpleNamespace(sizes=Sizes())
        self.aliased, self.dotted = Aliased(), Dotted(k=5)
        self.bound = functools.partial(self.total, bias=7)

    def total(self, x, **options):
        return super().total(x, **options) + GAIN

    @property
    def double(self):
        return 2 * self.scale

    @staticmethod
    def half(x):
        return x / 2

    @classmethod
    def kind(cls):
        return cls.__name__


def branches(t):
    a, b = 1, None
    if b is None and not t.scale > 5:
        a += 2
    elif b is not None:
        a -= 1
    c = b or a
    d = a and -c
    return a, c, d, +a, ~a, 1 < a <= 3, (a if b else a**2), a // 2 % 3, not a, a in (1, 3)


def loops(t):
    total, seen = 0, []
    for k, item in enumerate(t.items, 1):
        if item == 2:
            continue
        total += k * item
        seen.append(item)
    for key, value in t.table.items():
        if value > 1:
            break
        seen += [key]
    else:
        total = None
    while total < 20:
        total *= 2
    return total, seen, list(zip(t.items, reversed(t.items), strict=True))


def comprehensions(t):
    x = 10
    squares = [x * x for x in t.items if x != 2]
    table = {key: value + x for key, value in t.table.items()}
    nested = [[i * j for i in range(2)] for j in t.items]
    return x, squares, table, nested, sum(k * x for k in t.items), any(k > 2 for k in t.items)


def containers(t):
    first, *middle, last = (0, *t.items, 4)
    a, b = t.pair
    a, b = b, a
    made = {"x": 1, "y": 2, **t.table}
    made["x"] += 5
    middle[0:1] = [7, 8]
    middle[-1] = t.pair.high
    return first, middle, last, a, b, made, t.items[::-1], t.items[1:], t.table.get("z", 9)


def functions(t):
    count = 0

    def add(a, /, b=2, *rest, c: int = 3, **more) -> int:
        nonlocal count
        count += 1
        return a + b + c + len(rest) + len(more) + t.scale

    def pairs():
        for item in t.items:
            yield item, count

    options = {"c": 1, "z": 0}
    return add(1), add(1, c=5), add(*t.items, **options), (lambda: count)(), list(pairs())


def methods(t):
    return t.total(2), t.total(2, bias=0), t.bound(1), t.double, t.half(3), t.kind()


def lookups(t):
    found = getattr(t, "absent", 4), hasattr(t, "scale"), isinstance(t.scale, (str, int))
    return found, t.nested.sizes.width, t.aliased.hidden, t.dotted.k, math.sqrt(abs(-t.scale))


def text(t):
    assert t.scale, "no scale"
    return f"{t.scale} {t.scale / 7:.2f} {'a'!r:>5}", f"a_{t.scale}".split("_"), f"{t.scale}"


def audited(function, thing):
    auditor = Concrete(thing)
    return auditor.call(function, thing), auditor.guards.compile()


@pytest.mark.parametrize(
    "function", [branches, loops, comprehensions, containers, functions, methods, lookups, text]
)
def test_it_computes_what_python_does(function):
    result, changed = audited(function, Thing())
    assert result == function(Thing())
    assert changed(Thing()) == ""


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (loops, lambda t, patch: t.items.append(4)),
        (loops, lambda t, patch: t.table.update(a=5)),
        (containers, lambda t, patch: t.table.update(z=5)),
        (containers, lambda t, patch: setattr(t, "pair", Pair(0, 6.0))),
        (methods, lambda t, patch: setattr(t, "scale", 4)),
        (methods, lambda t, patch: patch.setattr(Base, "scale", 4)),
        (methods, lambda t, patch: patch.setitem(globals(), "GAIN", 3)),
        (methods, lambda t, patch: patch.setitem(Base.total.__kwdefaults__, "bias", 3)),
        (methods, lambda t, patch: patch.setattr(Base, "total", lambda self, x, bias=0: 0)),
        (methods, lambda t, patch: patch.setattr(Thing.half, "__code__", (lambda x: x).__code__)),
        (methods, lambda t, patch: patch.setattr(Thing, "double", 1)),
        (methods, lambda t, patch: t.bound.keywords.update(bias=0)),
        (lookups, lambda t, patch: setattr(t, "absent", 1)),
        (lookups, lambda t, patch: setattr(t.nested.sizes, "width", 1)),
        (lookups, lambda t, patch: setattr(t.aliased, "n_embd", 1)),
        (lookups, lambda t, patch: t.dotted.update(k=1)),
        (lookups, lambda t, patch: patch.setattr(math, "sqrt", math.cos)),
        (lookups, lambda t, patch: patch.setitem(globals(), "abs", lambda x: 1)),
    ],
)
def test_whatever_changes_the_result_fails_a_guard(function, change, monkeypatch):
    thing = Thing()
    result, changed = audited(function, thing)
    change(thing, monkeypatch)
    assert repr(function(thing)) != repr(result)
    assert changed(thing)


def catches(t):
    try:
        return t.scale
    except AttributeError:
        return 0


def manages(t):
    with contextlib.nullcontext():
        return t.scale


def sets_a_global(t):
    global GAIN
    GAIN = 5


def sets_an_attribute(t):
    t.nested.x = 1


def sets_an_item(t):
    t.table["a"] += 1


def deletes(t):
    del t.table["a"]


def extends(t):
    items = t.items
    items += [1]


def counter():
    count = 0

    def step(t):
        nonlocal count
        count += 1

    return step


@pytest.mark.parametrize(
    "function",
    [
        *(catches, manages, sets_a_global, sets_an_attribute, sets_an_item, deletes, extends),
        counter(),
        lambda t: LOG.append(1),
        lambda t: t.table.setdefault("c", 1),
        lambda t: t.items.pop(),
        lambda t: setattr(t, "scale", 1),
        lambda t: vars(t).update(scale=1),
        lambda t: t.__dict__.update(scale=1),
        lambda t: sorted(t.items, key=LOG.append),
        lambda t: list(map(LOG.append, t.items)),
        lambda t: next(t.turns),
        lambda t: print(t.scale),
    ],
)
def test_what_a_replay_would_not_do_is_refused_and_not_done(function, capsys):
    thing = Thing()
    thing.turns = iter(range(3))
    with pytest.raises(TraceError):
        audited(function, thing)
    assert (thing.items, thing.table, thing.scale) == ([1, 2, 3], {"a": 1, "b": 2}, 3)
    assert (GAIN, LOG, next(thing.turns), capsys.readouterr().out) == (2, [], 0, "")
