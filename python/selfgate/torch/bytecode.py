"""Steps through the bytecode of Python 3.10 to 3.14, and asks a `Machine` what each step means.

An opcode that is not written out here is refused, so a newer Python can only lose traces.
"""

import dis
import inspect
import operator
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType
from typing import Any, Protocol


class TraceError(Exception):
    """The forward does something that a trace would not repeat."""


@dataclass(eq=False)
class Closure:
    """A function that can only be stepped through, and so never runs unseen."""

    code: CodeType
    globals: dict[str, Any]
    defaults: tuple[Any, ...] = ()
    keyword_defaults: dict[str, Any] = field(default_factory=dict)
    cells: tuple[CellType, ...] = ()


class Machine(Protocol):
    def global_value(self, names: dict[str, Any], name: str) -> Any: ...
    def cell_value(self, cell: CellType) -> Any: ...
    def set_cell(self, cell: CellType, value: Any) -> None: ...
    def attribute(self, owner: Any, name: str) -> Any: ...
    def operate(self, operation: Callable[..., Any], *operands: Any) -> Any: ...
    def truth(self, value: Any) -> bool: ...
    def identical(self, a: Any, b: Any) -> bool: ...
    def iterate(self, value: Any) -> Iterator[Any]: ...
    def unpack(self, value: Any, count: int) -> list[Any]: ...
    def mapping(self, value: Any) -> dict[Any, Any]: ...
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...


def join(*parts: str) -> str:
    return "".join(parts)


_VERSION = sys.version_info[:2]
_NULL: Any = object()  # CPython's empty slot, beside a callable or in an unbound variable.
_ARITHMETIC = [
    ("+", "ADD", "add"), ("-", "SUBTRACT", "sub"), ("*", "MULTIPLY", "mul"),
    ("/", "TRUE_DIVIDE", "truediv"), ("//", "FLOOR_DIVIDE", "floordiv"), ("%", "MODULO", "mod"),
    ("**", "POWER", "pow"), ("@", "MATRIX_MULTIPLY", "matmul"), ("&", "AND", "and"),
    ("|", "OR", "or"), ("^", "XOR", "xor"), ("<<", "LSHIFT", "lshift"), (">>", "RSHIFT", "rshift"),
]  # fmt: skip
# By the symbol, or by the opcode that Python 3.10 has for it.
_BINARY: dict[str, Any] = {
    key: getattr(operator, f"__{prefix}{name}__")
    for symbol, opcode, name in _ARITHMETIC
    for key, prefix in (
        (symbol, ""), (f"BINARY_{opcode}", ""), (f"{symbol}=", "i"), (f"INPLACE_{opcode}", "i"),
    )
} | {
    "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt,
    ">=": operator.ge, "[]": operator.getitem, "BINARY_SUBSCR": operator.getitem,
}  # fmt: skip
_UNARY: dict[str, Any] = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_POSITIVE": operator.pos,
    "INTRINSIC_UNARY_POSITIVE": operator.pos,
    "UNARY_INVERT": operator.invert,
}
# For each operation that may write to its left operand, the one that does not.
OUT_OF_PLACE = {_BINARY[f"{symbol}="]: _BINARY[symbol] for symbol, _, _ in _ARITHMETIC}
_IDLE = {"NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN", "GEN_START", "COPY_FREE_VARS"}
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}
_CONVERSIONS = (None, str, repr, ascii)
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any)
_FUNCTION_PARTS = {8: "cells", 4: None, 2: "keyword_defaults", 1: "defaults"}
_REASONS = {
    "STORE_ATTR": "it assigns to {owner}.{name}",
    "STORE_GLOBAL": "it assigns to the global {name}",
    "RAISE_VARARGS": "it raises an exception",
    "IMPORT_NAME": "it imports {name}",
    **dict.fromkeys(
        ("SETUP_FINALLY", "SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL"), "it uses try or with"
    ),
}


@lru_cache(maxsize=1024)
def _listing(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int], set[int]]:
    """The instructions, their positions by offset, and the offsets inside a `try`."""
    listing = dis.Bytecode(code)
    steps = list(listing)
    positions = {step.offset: k for k, step in enumerate(steps)}
    # Generators and comprehensions have handlers too, but those catch nothing.
    protected = {
        offset
        for entry in getattr(listing, "exception_entries", ())
        if steps[positions[entry.target]].opname == "PUSH_EXC_INFO"
        for offset in range(entry.start, entry.end)
    }
    return steps, positions, protected


def _bind(function: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    code, count = function.code, function.code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    keywords = names[code.co_posonlyargcount :]
    bound = dict(zip(names[:count], args, strict=False))
    surplus = {
        inspect.CO_VARARGS: args[count:],
        inspect.CO_VARKEYWORDS: {key: kwargs[key] for key in kwargs if key not in keywords},
    }
    named = {key: kwargs[key] for key in keywords if key in kwargs}
    fits = bound.keys().isdisjoint(named)
    defaults = dict(zip(names[:count][::-1], function.defaults[::-1], strict=False))
    bound = defaults | function.keyword_defaults | bound | named
    starred = iter(code.co_varnames[len(names) :])
    for flag, values in surplus.items():
        if code.co_flags & flag:
            bound[next(starred)] = values
        elif values:
            fits = False
    if not fits or not bound.keys() >= set(names):
        raise TraceError(f"it calls {code.co_name} with the wrong arguments")
    return bound


class _Frame:
    def __init__(self, machine: Machine, function: Closure, variables: dict[str, Any]) -> None:
        self.machine, self.function, self.variables = machine, function, variables
        self.stack: list[Any] = []
        self.keywords: tuple[str, ...] = ()
        code = function.code
        variables.update(zip(code.co_freevars, function.cells, strict=True))
        if _VERSION < (3, 11):
            for name in code.co_cellvars:
                self._make_cell(name)

    def run(self) -> Generator[Any, None, Any]:
        steps, positions, protected = _listing(self.function.code)
        position = 0
        while True:
            step = steps[position]
            position += 1
            if step.offset in protected:
                raise TraceError(_REASONS["SETUP_FINALLY"])
            if step.opname == "RETURN_VALUE":
                return self.stack.pop()
            if step.opname == "RETURN_CONST":
                return step.argval
            if step.opname == "YIELD_VALUE":
                yield self.stack.pop()
                self.stack.append(None)
            elif step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
                position = positions[step.argval] if self._jumps(step) else position
            elif step.opname not in _IDLE and not any(
                kind(step.opname, step.arg or 0, step.argval, step.argrepr)
                for kind in (self._move, self._compute, self._build, self._call)
            ):
                raise self._refusal(step, steps[position - 2])

    def _refusal(self, step: dis.Instruction, previous: dis.Instruction | None) -> TraceError:
        first = self.function.code.co_varnames[:1]
        is_self = previous and first and previous.argval == first[0]
        reason = _REASONS.get(step.opname, f"it uses Python's {step.opname}")
        return TraceError(reason.format(owner="self" if is_self else "…", name=step.argval))

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _make_cell(self, name: str) -> None:
        cell, value = CellType(), self.variables.get(name, _NULL)
        if value is not _NULL:
            cell.cell_contents = value
        self.variables[name] = cell

    def _load(self, name: str) -> None:
        if self.variables.get(name, _NULL) is _NULL:
            raise TraceError(f"it reads {name} before assigning to it")
        self.stack.append(self.variables[name])

    def _jumps(self, step: dis.Instruction) -> bool:
        machine, stack = self.machine, self.stack
        match step.opname.replace("_FORWARD", "").replace("_BACKWARD", ""):
            case "JUMP" | "JUMP_ABSOLUTE" | "JUMP_NO_INTERRUPT":
                return True
            case "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE" as name:
                return machine.truth(stack.pop()) == name.endswith("TRUE")
            case "POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE" as name:
                return machine.identical(stack.pop(), None) != ("NOT" in name)
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP" as name:
                if machine.truth(stack[-1]) == ("TRUE" in name):
                    return True
                stack.pop()
                return False
            case "FOR_ITER":
                stack.append(next(stack[-1], _NULL))
                ended = stack[-1] is _NULL
                if ended and _VERSION < (3, 12):  # Later, the loop's end pops them.
                    self._pop(2)
                return ended
        raise self._refusal(step, None)

    def _move(self, name: str, number: int, value: Any, _text: str) -> bool:
        """Loads, stores and shuffles."""
        machine, stack, variables = self.machine, self.stack, self.variables
        match name.replace("_BORROW", ""):
            case "POP_TOP" | "POP_ITER":
                stack.pop()
            case "END_FOR":
                self._pop(2 if _VERSION == (3, 12) else 1)
            case "PUSH_NULL" | "RETURN_GENERATOR":
                stack.append(_NULL)
            case "COPY" | "DUP_TOP":
                stack.append(stack[-(number or 1)])
            case "DUP_TOP_TWO":
                stack += stack[-2:]
            case "SWAP":
                stack[-1], stack[-number] = stack[-number], stack[-1]
            case "ROT_TWO" | "ROT_THREE" | "ROT_FOUR" | "ROT_N":
                top = stack.pop()
                stack.insert(1 - _ROTATIONS.get(name, number), top)
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(value)
            case "LOAD_COMMON_CONSTANT":
                stack.append(_COMMON_CONSTANTS[number])
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
                self._load(value)
            case "LOAD_FAST_LOAD_FAST":
                self._load(value[0])
                self._load(value[1])
            case "LOAD_FAST_AND_CLEAR":
                stack.append(variables.pop(value, _NULL))
            case "STORE_FAST":
                variables[value] = stack.pop()
            case "STORE_FAST_LOAD_FAST":
                variables[value[0]] = stack.pop()
                self._load(value[1])
            case "STORE_FAST_STORE_FAST":
                variables[value[0]] = stack.pop()
                variables[value[1]] = stack.pop()
            case "DELETE_FAST":
                del variables[value]
            case "MAKE_CELL":
                self._make_cell(value)
            case "LOAD_DEREF":
                stack.append(machine.cell_value(variables[value]))
            case "STORE_DEREF":
                machine.set_cell(variables[value], stack.pop())
            case "LOAD_GLOBAL":
                stack.append(machine.global_value(self.function.globals, value))
                if _VERSION >= (3, 11) and number & 1:
                    stack.insert(len(stack) - (_VERSION < (3, 13)), _NULL)
            case "LOAD_ATTR" | "LOAD_METHOD":
                stack.append(machine.attribute(stack.pop(), value))
                stack += [_NULL] * (name == "LOAD_METHOD" or (_VERSION >= (3, 12) and number & 1))
            case "LOAD_SUPER_ATTR":
                stack.append(machine.attribute(machine.call(*self._pop(3)), value))
                stack += [_NULL] * (number & 1)
            case _:
                return False
        return True

    def _compute(self, name: str, number: int, value: Any, text: str) -> bool:
        machine, stack = self.machine, self.stack
        match name := text if name in ("BINARY_OP", "CALL_INTRINSIC_1") else name:
            case _ if name in _BINARY:
                stack.append(machine.operate(_BINARY[name], *self._pop(2)))
            case _ if name in _UNARY:
                stack.append(machine.operate(_UNARY[name], stack.pop()))
            case "COMPARE_OP":
                result = machine.operate(_BINARY[value], *self._pop(2))
                stack.append(machine.truth(result) if text.startswith("bool") else result)
            case "TO_BOOL" | "UNARY_NOT":
                stack.append(machine.truth(stack.pop()) == (name == "TO_BOOL"))
            case "IS_OP":
                stack.append(machine.identical(*self._pop(2)) != bool(number))
            case "CONTAINS_OP":
                found = machine.operate(operator.contains, stack.pop(), stack.pop())
                stack.append(machine.truth(found) != bool(number))
            case "BINARY_SLICE":
                owner, *bounds = self._pop(3)
                stack.append(machine.operate(operator.getitem, owner, slice(*bounds)))
            case "STORE_SUBSCR" | "STORE_SLICE":
                item, owner, *key = self._pop(3 if name == "STORE_SUBSCR" else 4)
                machine.operate(operator.setitem, owner, slice(*key) if key[1:] else key[0], item)
            case "GET_ITER":
                stack.append(machine.iterate(stack.pop()))
            case "UNPACK_SEQUENCE":
                stack += machine.unpack(stack.pop(), number)[::-1]
            case "UNPACK_EX":
                items = list(machine.iterate(stack.pop()))
                start, end = number & 255, len(items) - (number >> 8)
                if end < start:
                    raise TraceError("it unpacks too few values")
                stack += [*items[:start], items[start:end], *items[end:]][::-1]
            case "CONVERT_VALUE":
                stack.append(machine.call(_CONVERSIONS[number], stack.pop()))
            case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC" | "FORMAT_VALUE":
                item, *spec = self._pop(2 if name == "FORMAT_WITH_SPEC" or number & 4 else 1)
                item = machine.call(_CONVERSIONS[number & 3], item) if number & 3 else item
                stack.append(machine.call(format, item, *spec))
            case _:
                return False
        return True

    def _build(self, name: str, number: int, _value: Any, text: str) -> bool:
        machine, stack = self.machine, self.stack
        match text if name == "CALL_INTRINSIC_1" else name:
            case "BUILD_TUPLE":
                stack.append(tuple(self._pop(number)))
            case "BUILD_LIST":
                stack.append(self._pop(number))
            case "BUILD_SLICE":
                stack.append(slice(*self._pop(number)))
            case "BUILD_STRING":
                stack.append(machine.call(join, *self._pop(number)))
            case "BUILD_MAP":
                items = self._pop(2 * number)
                stack.append(machine.mapping(list(zip(items[::2], items[1::2], strict=True))))
            case "BUILD_CONST_KEY_MAP":
                *items, keys = self._pop(number + 1)
                stack.append(dict(zip(keys, items, strict=True)))
            case "LIST_TO_TUPLE" | "INTRINSIC_LIST_TO_TUPLE":
                stack.append(tuple(stack.pop()))
            case "LIST_APPEND":
                item = stack.pop()
                stack[-number].append(item)
            case "LIST_EXTEND":
                items = list(machine.iterate(stack.pop()))
                stack[-number].extend(items)
            case "MAP_ADD":
                key, item = self._pop(2)
                machine.operate(operator.setitem, stack[-number], key, item)
            case "DICT_UPDATE" | "DICT_MERGE":
                more = machine.mapping(stack.pop())
                if name == "DICT_MERGE" and not more.keys().isdisjoint(stack[-number]):
                    raise TraceError("it passes a keyword twice")
                stack[-number].update(more)
            case "MAKE_FUNCTION":
                code = self._pop(2 if _VERSION < (3, 11) else 1)[0]
                function = Closure(code, self.function.globals)
                self._complete(function, number)
            case "SET_FUNCTION_ATTRIBUTE":
                self._complete(stack.pop(), number)
            case _:
                return False
        return True

    def _complete(self, function: Closure, flags: int) -> None:
        for flag, part in {16: None, **_FUNCTION_PARTS}.items():  # The others are annotations.
            if flags & flag:
                value = self.stack.pop()
                if part:
                    setattr(function, part, value)
        self.stack.append(function)

    def _call(self, name: str, number: int, _value: Any, _text: str) -> bool:
        machine, code = self.machine, self.function.code
        if name == "KW_NAMES":
            self.keywords = code.co_consts[number]
            return True
        if name == "CALL_FUNCTION_EX":
            count = 4 if _VERSION >= (3, 14) else 2 + (_VERSION >= (3, 11)) + (number & 1)
            function, rest, *more = (each for each in self._pop(count) if each is not _NULL)
            args, kwargs = list(machine.iterate(rest)), machine.mapping(more[0]) if more else {}
        elif name in ("CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW"):
            keywords, self.keywords = self.stack.pop() if "KW" in name else self.keywords, ()
            slots = self._pop(number + (1 if "FUNCTION" in name else 2))
            function, *args = (each for each in slots if each is not _NULL)
            kwargs = dict(zip(keywords, args[len(args) - len(keywords) :], strict=True))
            del args[len(args) - len(keywords) :]
        else:
            return False
        if function is super and not args:
            first = self.variables[code.co_varnames[0]]
            args = [
                machine.cell_value(self.variables["__class__"]),
                machine.cell_value(first) if code.co_varnames[0] in code.co_cellvars else first,
            ]
        self.stack.append(machine.call(function, *args, **kwargs))
        return True


def step_through(
    machine: Machine, function: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """What the function returns: for a generator, an iterator that goes on stepping."""
    flags = function.code.co_flags
    if flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise TraceError("it calls a coroutine")
    steps = _Frame(machine, function, _bind(function, args, kwargs)).run()
    if flags & inspect.CO_GENERATOR:
        return steps
    try:
        next(steps)
    except StopIteration as end:
        return end.value
    raise AssertionError("only a generator yields")
