"""The part of Python that a traced forward may use. What is not allowed here is refused.

A value is plain (immutable), local (made in the call), symbolic (known only at run time) or from
outside. The last kind enters only through `read`, which leaves a guard, and is never written to.
"""

import builtins
import functools
import itertools
import math
import operator
import types
from abc import ABC, ABCMeta, abstractmethod
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from selfgate.torch.bytecode import OUT_OF_PLACE, Closure, TraceError, join, step_through
from selfgate.torch.guards import MISSING, Guards, attribute_template

_SCALARS = (bool, int, float, complex, str, bytes, range, type(None), type(...))
_DICTS = (dict, OrderedDict)
_KNOWN_BY_IDENTITY = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    property,
)
_SLOTS = (types.MemberDescriptorType, type(vars(namedtuple("Record", "field"))["field"]))
_BUILT_IN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_LOOKUPS = {
    kind.__getattribute__
    for kind in (object, type, tuple, list, dict, super, types.ModuleType, types.SimpleNamespace)
}
# They only compute, given plain values.
_PURE = {
    divmod, float, format, int, join, max, min, range, repr, round, slice, sorted,
    str, operator.index, *(each for each in vars(math).values() if callable(each)),
}  # fmt: skip
_OPERATORS = {*OUT_OF_PLACE, *OUT_OF_PLACE.values(), operator.neg, operator.getitem}
_LIST_METHODS = {"append", "insert", "pop", "reverse", "copy", "clear"}
_INSTANCE_TESTS = [vars(kind)["__instancecheck__"] for kind in (type, ABCMeta)]
_IDENTITY = vars(object)["__eq__"]
_MOST_CALLS = 100_000


class _Absent(TraceError):
    """An AttributeError that `getattr` and `hasattr` would catch."""


@dataclass
class Bound:
    """A method whose meaning is given here, rather than stepped through."""

    call: Callable[..., Any]


@dataclass
class _View:
    items: Callable[[], Iterator[Any]]


@dataclass
class _Super:
    after: type
    instance: Any


def _inherited(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(kind)[name] for kind in classes if name in vars(kind)), MISSING)


def _describe(value: Any) -> str:
    return str(getattr(value, "__qualname__", None) or f"a {type(value).__name__}")


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and all(
        getattr(type(value), name) is getattr(tuple, name)
        for name in ("__getitem__", "__iter__", "__len__", "__contains__", "__eq__")
    )


def _is_sequence(value: Any) -> bool:
    return type(value) is list or _is_named_tuple(value)


class Auditor(ABC):
    """A subclass supplies the symbolic values, and its framework's own functions."""

    plain_types: tuple[type, ...] = ()

    def __init__(self, root: Any) -> None:
        self.guards = Guards(root)
        self._foreign_cells: dict[int, types.CellType] = {}
        self._given_away: dict[int, Any] = {}
        self._calls = 0
        self._builtins: dict[Any, Callable[..., Any]] = {
            getattr: self._getattr,
            hasattr: lambda owner, name: self._getattr(owner, name, MISSING) is not MISSING,
            isinstance: self.is_instance,
            type: self.type_of,
            super: _Super,
            len: self.length,
            bool: self.truth,
            callable: lambda value: (
                _inherited(self.type_of(value).__mro__, "__call__") is not MISSING
            ),
            iter: self.iterate,
            next: lambda items, *default: next(self._iterator(items), *default),
            list: lambda items=(): list(self.iterate(items)),
            tuple: lambda items=(): tuple(self.iterate(items)),
            dict: lambda items=(), /, **more: self.mapping(items) | more,
            reversed: lambda items: reversed(list(self.iterate(items))),
            enumerate: lambda items, start=0: enumerate(self.iterate(items), self.settled(start)),
            zip: lambda *each, strict=False: zip(
                *map(self.iterate, each), strict=self.truth(strict)
            ),
            map: lambda function, *each: map(
                functools.partial(self.call, function), *map(self.iterate, each)
            ),
            itertools.islice: lambda items, *bounds: itertools.islice(
                self.iterate(items), *self.settled(bounds)
            ),
            all: lambda items: all(map(self.truth, self.iterate(items))),
            any: lambda items: any(map(self.truth, self.iterate(items))),
            sum: self._sum,
            abs: functools.partial(self.operate, operator.abs),
            pow: functools.partial(self.operate, operator.pow),
            object.__getattribute__: self._look_up,
        }

    @abstractmethod
    def is_symbolic(self, value: Any) -> bool: ...

    @abstractmethod
    def defer(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Leaves a call to run time, and returns its symbolic result."""

    def is_plain(self, value: Any) -> bool:
        if type(value) is slice:
            return self.is_plain((value.start, value.stop, value.step))
        if type(value) in (tuple, frozenset):
            return all(map(self.is_plain, value))
        return type(value) in _SCALARS or type(value) in self.plain_types

    def test_for(self, value: Any) -> str:
        """What a guard asks of an object from outside, before anything is read from it."""
        if isinstance(value, (*_KNOWN_BY_IDENTITY, *_BUILT_IN_METHODS)):
            return f"{{0}} is {self.guards.constant(value)}"
        return f"type({{0}}) is {self.guards.constant(type(value))}"

    def note_data(self, owner: Any, subject: str) -> None:  # noqa: B027
        """Told of each plain value that is read from outside."""

    def read(self, value: Any, subject: str, template: str, *operands: Any) -> Any:
        """Lets in `value`, which is what `template` gives when filled with the operands."""
        if self.is_plain(value):
            self.guards.add(template, operands, self.guards.equality(value), subject)
        else:
            self.guards.add(template, operands, self.test_for(value), subject, value)
        return value

    def _read_data(self, value: Any, subject: str, template: str, *operands: Any) -> Any:
        if self.is_plain(value):
            self.note_data(operands[0], subject)
        return self.read(value, subject, template, *operands)

    def give_away(self, container: Any) -> None:
        """Unknown code has this list or dict now, so what it holds is unknown too."""
        self._given_away[id(container)] = container

    def is_local(self, container: Any) -> bool:
        if id(container) in self._given_away:
            raise TraceError("it uses a list or dict after passing it to a child")
        return not self.guards.is_outside(container)

    def settled(self, value: Any) -> Any:
        """The value with nothing in it but plain ones, so that Python itself can work on it."""
        if self.is_plain(value):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(self.settled, self.iterate(value)))
        if isinstance(value, _View | Iterator):
            return list(map(self.settled, self.iterate(value)))
        if self.is_symbolic(value):
            raise TraceError("its control flow depends on a tensor or its shape")
        raise TraceError(f"it computes with {_describe(value)}")

    def _has_symbols(self, value: Any) -> bool:
        if type(value) in (list, tuple) and self.is_local(value):
            return any(map(self._has_symbols, value))
        return self.is_symbolic(value)

    # Variables and attributes.

    def global_value(self, names: dict[str, Any], name: str) -> Any:
        if name in names:
            return self._read_data(names[name], name, "{}[{}]", names, name)
        self.read(False, name, "{1} in {0}", names, name)
        return self.read(getattr(builtins, name), name, f"{{}}.{name}", builtins)

    def cell_value(self, cell: types.CellType) -> Any:
        if id(cell) not in self._foreign_cells:
            return cell.cell_contents
        return self._read_data(cell.cell_contents, "a closure's variable", "{}.cell_contents", cell)

    def set_cell(self, cell: types.CellType, value: Any) -> None:
        if id(cell) in self._foreign_cells:
            raise TraceError("it assigns to a nonlocal variable")
        cell.cell_contents = value

    def type_of(self, value: Any) -> type:
        if self.is_symbolic(value):
            raise TraceError("its control flow depends on the type of a tensor or a result")
        is_data = self.is_plain(value) or type(value) in (list, tuple, dict)
        if not (is_data or self.guards.is_outside(value)):
            raise TraceError("it asks for the type of a function or iterator of its own")
        return self.read(type(value), "a type", "{}", type(value))

    def is_instance(self, value: Any, kinds: Any) -> bool:
        if type(kinds) is tuple:
            return any(self.is_instance(value, kind) for kind in self.iterate(kinds))
        if type(kinds) is types.UnionType:
            return self.is_instance(
                value, self.read(kinds.__args__, "a type", "{}.__args__", kinds)
            )
        if _inherited(type(kinds).__mro__, "__instancecheck__") not in _INSTANCE_TESTS:
            raise TraceError(f"it tests for {_describe(kinds)}, which has a test of its own")
        return self.is_subclass(value, kinds)

    def is_subclass(self, value: Any, kind: type) -> bool:
        own = self.type_of(value)
        return self.read(issubclass(own, kind), "a type", "issubclass({}, {})", own, kind)

    def _getattr(self, owner: Any, name: Any, *default: Any) -> Any:
        if default and self.is_symbolic(owner):
            return self.settled(owner)
        try:
            return self.attribute(owner, self.settled(name))
        except _Absent:
            if not default:
                raise
            return default[0]

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, _Super):
            return self._from_super(owner, name)
        if self.is_plain(owner):
            if not hasattr(owner, name):
                raise _Absent(f"it reads {name}, which is missing")
            if callable(value := getattr(owner, name)):
                return Bound(functools.partial(self.compute, value))
            return self.settled(value)
        if type(owner) in (list, tuple, *_DICTS):
            if not hasattr(type(owner), name):
                raise TraceError(f"it reads {name} of {_describe(owner)}")
            return Bound(functools.partial(self._container_method, owner, name))
        if name == "__class__":
            return self.type_of(owner)
        if not self.guards.is_outside(owner):
            raise TraceError(f"it reads {name} of {_describe(owner)}")
        if _inherited(type(owner).__mro__, "__getattribute__") in _LOOKUPS:
            return self._look_up(owner, name, usual=True)
        try:
            return self._special(owner, "__getattribute__", name)
        except _Absent:
            if hasattr(type(owner), "__getattr__"):
                return self._special(owner, "__getattr__", name)
            raise

    def _look_up(self, owner: Any, name: str, usual: bool = False) -> Any:
        """`object.__getattribute__`, and if `usual`, then `__getattr__`."""
        if not self.guards.is_outside(owner):
            raise TraceError(f"it reads {name} of {_describe(owner)}")
        if name == "__class__":
            return self.type_of(owner)
        member = _inherited(type(owner).__mro__, name)
        if type(member) is property:
            self.read(member, name, "getattr(type({}), {})", owner, name)
            return self.call(self.read(member.fget, name, "{}.fget", member), owner)
        if isinstance(owner, type) and (own := _inherited(owner.__mro__, name)) is not MISSING:
            member = own
        elif (
            isinstance(owner, type | types.FunctionType) and name in ("__name__", "__qualname__")
        ) or (name in getattr(owner, "__dict__", ()) and not hasattr(member, "__set__")):
            member = MISSING
        elif member is MISSING:
            return self.not_found(owner, name, usual)
        if hasattr(type(member), "__get__") and not isinstance(
            member, (types.FunctionType, staticmethod, classmethod, *_SLOTS, *_BUILT_IN_METHODS)
        ):
            raise TraceError(f"it reads {name}, which is {_describe(type(member))}")
        if usual:
            return self.read_attribute(owner, name)
        value = object.__getattribute__(owner, name)
        return self._read_data(value, name, "object.__getattribute__({}, {})", owner, name)

    def read_attribute(self, owner: Any, name: str) -> Any:
        """For one that is known to be there, and to run no code but the framework's."""
        return self._read_data(getattr(owner, name), name, attribute_template(name), owner)

    def not_found(self, owner: Any, name: str, usual: bool) -> Any:
        if isinstance(owner, type | types.ModuleType):
            if hasattr(owner, name):  # A module may import its members lazily.
                return self.read_attribute(owner, name)
            return self.absent(owner, name)
        self._read_data(False, name, "hasattr(type({0}), {1})", owner, name)
        if hasattr(owner, "__dict__"):
            self.read(False, name, "{1} in {0}.__dict__", owner, name)
        if usual and hasattr(type(owner), "__getattr__"):
            return self._special(owner, "__getattr__", name)
        if usual:
            return self.absent(owner, name)
        raise _Absent(f"it reads {name}, which is missing")

    def absent(self, owner: Any, name: str) -> Any:
        self._read_data(False, name, "hasattr({}, {})", owner, name)
        raise _Absent(f"it reads {name}, which is missing")

    def _from_super(self, parent: _Super, name: str) -> Any:
        classes = type(parent.instance).__mro__
        member = _inherited(classes[classes.index(parent.after) + 1 :], name)
        if member is object.__getattribute__:
            return Bound(functools.partial(self._look_up, parent.instance))
        if type(member) is not types.FunctionType:
            raise TraceError(f"it reads super().{name}, which is no method")
        self.read(member, name, f"super({{}}, {{}}).{name}.__func__", parent.after, parent.instance)
        return Bound(functools.partial(self.call, member, parent.instance))

    def _special(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        method = _inherited(type(owner).__mro__, name)
        if not self.guards.is_outside(owner):
            raise TraceError(f"it uses {name} of {_describe(owner)}")
        if type(method) is types.FunctionType:
            self.read(method, name, f"type({{}}).{name}", owner)
            return self.call(method, owner, *args, **kwargs)
        if method is dict.__getitem__ and not hasattr(type(owner), "__missing__"):
            key = self.settled(args[0])
            return self._read_data(owner[key], f"the item {key!r}", "{}[{}]", owner, key)
        raise TraceError(f"it uses {name} of {_describe(owner)}")

    # Operators.

    def identical(self, a: Any, b: Any) -> bool:
        if self.guards.is_outside(a) and self.guards.is_outside(b):
            return self.read(a is b, "which objects are the same", "{} is {}", a, b)
        if any(self.is_symbolic(each) for each in (a, b)) and a is not b:
            self.settled(a if self.is_symbolic(a) else b)
        if type(a) in (int, float, str, tuple) and self.is_plain((a, b)) and a == b:
            raise TraceError("it compares numbers or strings with `is`")
        return a is b

    def truth(self, value: Any = False) -> bool:
        if self.is_plain(value) or self.is_symbolic(value):
            return bool(self.settled(value))
        if isinstance(value, Bound | Closure):
            return True
        if hasattr(type(value), "__bool__"):
            return self.truth(self._special(value, "__bool__"))
        if hasattr(type(value), "__len__"):
            return self.truth(self.length(value))
        self.type_of(value)
        return True

    def length(self, value: Any) -> Any:
        if self.is_symbolic(value):
            return self.defer(len, value)
        if not (self.is_plain(value) or _is_sequence(value) or type(value) in _DICTS):
            return self._special(value, "__len__")
        if self.is_local(value):
            return len(value)
        return self._read_data(len(value), "the length of a list or dict", "len({})", value)

    def operate(self, operation: Callable[..., Any], *operands: Any) -> Any:
        first = operands[0]
        if operation is operator.setitem and not self.is_symbolic(first):
            if type(first) not in (list, dict) or not self.is_local(first):
                raise TraceError("it changes a list or dict that it did not make")
            item = list(self.iterate(operands[2])) if type(operands[1]) is slice else operands[2]
            return operation(first, self.settled(operands[1]), item)
        if operation is operator.getitem and not self.is_symbolic(first):
            return self._item(*operands)
        if operation is operator.contains and not self.is_symbolic(first):
            return self._contains(*operands)
        if type(first) is list and operation in OUT_OF_PLACE:
            if operation is not operator.iadd:
                raise TraceError("it repeats a list in place")
            self._container_method(first, "extend", operands[1])
            return first
        if any(map(self.is_symbolic, operands)):
            kept = operation if self.is_symbolic(first) else OUT_OF_PLACE.get(operation, operation)
            return self.defer(kept, *operands)
        if operation in (operator.eq, operator.ne):
            return self._equal(*operands) == (operation is operator.eq)
        if operation in (operator.add, operator.iadd, operator.mul) and any(
            type(each) in (list, tuple) for each in operands
        ):  # Joining and repeating never look at the items.
            return operation(*map(self._shallow, operands))
        return operation(*map(self.settled, operands))

    def _shallow(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self.iterate(value))
        return self.settled(value)

    def _equal(self, a: Any, b: Any) -> bool:
        by_identity = [
            self.guards.is_outside(each) and _inherited(type(each).__mro__, "__eq__") is _IDENTITY
            for each in (a, b)
        ]
        if any(by_identity) and all(
            known or self.is_plain(each) for known, each in zip(by_identity, (a, b), strict=True)
        ):
            return self.identical(a, b)
        return bool(self.settled(a) == self.settled(b))

    def _contains(self, container: Any, item: Any) -> Any:
        if type(container) in (*_DICTS, set):
            key = self.settled(item)
            if self.is_local(container):
                return key in container
            return self._read_data(
                key in container, f"the key {key!r}", "{1} in {0}", container, key
            )
        if self.is_plain(container) and self.is_plain(item):
            return item in container
        if _is_sequence(container) or isinstance(container, _View):
            return any(self._equal(each, item) for each in self.iterate(container))
        return self._special(container, "__contains__", item)

    def _item(self, container: Any, key: Any) -> Any:
        if not (self.is_plain(container) or _is_sequence(container) or type(container) in _DICTS):
            return self._special(container, "__getitem__", key)
        key = self.settled(key)
        if self.is_local(container):
            return container[key]
        if type(key) is slice:
            items = list(self.iterate(container))[key]
            return items if type(container) is list else tuple(items)
        return self._read_data(container[key], f"the item {key!r}", "{}[{}]", container, key)

    # Containers.

    def _iterator(self, value: Any) -> Iterator[Any]:
        if not isinstance(value, Iterator) or self.guards.is_outside(value):
            raise TraceError("it advances an iterator that it did not make")
        return value

    def iterate(self, value: Any) -> Iterator[Any]:
        if self.is_symbolic(value) or self.is_plain(value):
            return iter(self.settled(value))
        if isinstance(value, _View):
            return value.items()
        if _is_sequence(value):  # An item at a time, as the loop may change the list.
            indices = itertools.takewhile(lambda k: k < self.length(value), itertools.count())
            return (self._item(value, k) for k in indices)
        if type(value) in _DICTS:
            if self.is_local(value):
                return iter(value)
            keys = self.settled(tuple(value))
            return iter(self.read(keys, "the keys of a dict or container", "tuple({})", value))
        if isinstance(value, Iterator):
            return self._iterator(value)
        return self._iterator(self._special(value, "__iter__"))

    def unpack(self, value: Any, count: int) -> list[Any]:
        items = list(itertools.islice(self.iterate(value), count + 1))
        if len(items) != count:
            raise TraceError("it unpacks the wrong number of values")
        return items

    def mapping(self, value: Any) -> dict[Any, Any]:
        if type(value) in _DICTS:
            return {key: self._item(value, key) for key in self.iterate(value)}
        if self.guards.is_outside(value) and not _is_sequence(value):
            raise TraceError(f"it makes a dict of {_describe(value)}")
        pairs = (self.unpack(pair, 2) for pair in self.iterate(value))
        return {self.settled(key): item for key, item in pairs}

    def _container_method(self, owner: Any, name: str, /, *args: Any) -> Any:
        if type(owner) in _DICTS and name in ("keys", "values", "items"):

            def entry(key: Any) -> Any:
                item = None if name == "keys" else self._item(owner, key)
                return {"keys": key, "values": item, "items": (key, item)}[name]

            return _View(lambda: map(entry, self.iterate(owner)))
        if type(owner) in _DICTS and name == "get":
            key, default = (*args, None)[:2]
            return self._item(owner, key) if self._contains(owner, key) else default
        if name in ("index", "count"):
            return getattr(self.settled(owner), name)(*self.settled(args))
        if not self.is_local(owner):
            raise TraceError("it changes a list or dict that it did not make")
        if name == "extend":
            return owner.extend(list(self.iterate(*args)))
        if name == "update":
            return owner.update(self.mapping(*args))
        if name not in _LIST_METHODS:
            raise TraceError(f"it calls {name} on {_describe(owner)}")
        keys = () if name == "append" else self.settled(args[:1])
        return getattr(owner, name)(*keys, *args[len(keys) :])

    def _sum(self, items: Any, start: Any = 0) -> Any:
        items = list(self.iterate(items))
        if all(map(self.is_plain, (start, *items))):
            return sum(items, start)  # It rounds less than a chain of additions.
        return functools.reduce(functools.partial(self.operate, operator.add), items, start)

    # Calls.

    def compute(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._has_symbols((*args, *kwargs.values())):
            return self.defer(function, *args, **kwargs)
        result = function(*map(self.settled, args), **{k: self.settled(kwargs[k]) for k in kwargs})
        return self.settled(result)

    def closure_of(self, function: types.FunctionType) -> Closure:
        name, cells = function.__qualname__, function.__closure__ or ()
        self.guards.add(
            "{}.__code__", [function], f"{{0}} is {self.guards.constant(function.__code__)}", name
        )
        self._foreign_cells.update({id(cell): cell for cell in cells})
        closure = Closure(function.__code__, function.__globals__, cells=cells)
        if function.__defaults__:
            defaults = self.read(function.__defaults__, name, "{}.__defaults__", function)
            closure.defaults = tuple(self.iterate(defaults))
        if function.__kwdefaults__:
            keywords = self.read(function.__kwdefaults__, name, "{}.__kwdefaults__", function)
            closure.keyword_defaults = self.mapping(keywords)
        return closure

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise TraceError("it is too long to trace")
        if isinstance(function, Bound):
            return function.call(*args, **kwargs)
        if isinstance(function, Closure):
            return step_through(self, function, args, kwargs)
        if type(function) is types.MethodType:
            name = function.__name__
            plain = self.read(function.__func__, name, "{}.__func__", function)
            owner = self.read(function.__self__, name, "{}.__self__", function)
            return self.call(plain, owner, *args, **kwargs)
        if type(function) is functools.partial:
            inner, first, named = (
                self.read(getattr(function, part), "a partial", f"{{}}.{part}", function)
                for part in ("func", "args", "keywords")
            )
            return self.call(inner, *self.iterate(first), *args, **self.mapping(named) | kwargs)
        if isinstance(
            function, (type, types.BuiltinFunctionType, types.FunctionType, *_BUILT_IN_METHODS)
        ):
            if function in self._builtins:
                return self._builtins[function](*args, **kwargs)
            if function in _PURE:
                return self.compute(function, *args, **kwargs)
            if function in _OPERATORS:
                return self.operate(function, *args)
        if type(function) is types.FunctionType:
            return step_through(self, self.closure_of(function), args, kwargs)
        if type(_inherited(type(function).__mro__, "__call__")) is types.FunctionType:
            return self._special(function, "__call__", *args, **kwargs)
        if "random" in _describe(function).lower():
            raise TraceError("it draws random numbers outside its tensors' ops")
        raise TraceError(f"it calls {_describe(function)}, which a trace cannot follow")
