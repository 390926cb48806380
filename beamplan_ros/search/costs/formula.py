"""A cost and constraints as one list of simple operations, which each back end interprets.

The language is that of `expressions`. Importing this needs no torch.
"""

import ast
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from beamplan_ros.errors import InputError
from beamplan_ros.expressions import (
    ANGLES,
    CONSTANTS,
    FUNCTIONS,
    MAX_LENGTH,
    euler_angle,
    parse,
)
from beamplan_ros.names import suggest

T = TypeVar("T")
MAX_DEPTH = 100
MAX_INSTRUCTIONS = 1000
# In the order of the native back end's `enum Operation`.
OPERATIONS = (
    *("add", "subtract", "multiply", "divide", "remainder", "pow", "minimum", "maximum"),
    *("less", "less_equal", "equal", "where", "atan2"),
    *("abs", "cos", "exp", "log", "sin", "sqrt", "tan", "tanh"),
    *("clearance", "project", "path_distance", "path_remaining"),
)
SCENE_FUNCTIONS = ("clearance", "path_distance", "path_remaining")
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
}
_ARGUMENTS = {  # Else 1.
    **dict.fromkeys(("atan2", "hypot", *SCENE_FUNCTIONS), 2),
    "clip": 3,
    **dict.fromkeys(ANGLES, 4),
}


class UnknownNameError(InputError):
    def __init__(self, name: str, suggestion: str) -> None:
        super().__init__(f"'{name}' is neither a signal of the model nor a variable. {suggestion}")
        self.name = name


class Instruction(NamedTuple):
    """Its result is known by its place in the list.

    Besides OPERATIONS, `signal` loads a value of the state or the action, and `scalar` a variable
    or a constant, by index.
    """

    operation: str
    arguments: tuple[int, ...]


class Formula:
    """`cost` and `margins` are places of results. A constraint holds where its margin is >= 0."""

    def __init__(
        self,
        signals: Sequence[str],
        variables: Iterable[str],
        cost: str | None,
        constraints: Sequence[str],
    ) -> None:
        """signals: the N + M names of the state and the action."""
        self._signals, self._variables = list(signals), sorted(variables)
        for name in {*self._variables} & {*signals, *CONSTANTS, *FUNCTIONS, *SCENE_FUNCTIONS}:
            raise InputError(f"The variable '{name}' has the name of a signal or a function.")
        self._scalars: list[str | float] = []
        self._places: dict[Instruction, int] = {}
        self.cost = None if cost is None else self._compile("cost", cost, self._value)
        self.margins = [
            place
            for text in constraints
            for place in self._compile("constraint", text, self._parts)
        ]
        self.instructions = list(self._places)

    def scalars(self, variables: Mapping[str, float]) -> list[float]:
        return [variables[it] if isinstance(it, str) else it for it in self._scalars]

    @property
    def variables(self) -> list[str]:
        """Those that the expressions read."""
        return [it for it in self._scalars if isinstance(it, str)]

    def first(self, operation: str) -> int | None:
        """Return the place of the first such instruction."""
        places = (at for at, it in enumerate(self.instructions) if it.operation == operation)
        return next(places, None)

    def needed_for(self, place: int) -> list[Instruction]:
        """Return the instructions on which a result depends."""
        needed = {place}
        for at in range(place, -1, -1):
            operation, arguments = self.instructions[at]
            if at in needed and operation not in ("signal", "scalar"):
                needed.update(arguments)
        return [self.instructions[at] for at in sorted(needed)]

    def signals_of(self, place: int) -> list[int]:
        """Return the indices of the signals on which a result depends."""
        return [it.arguments[0] for it in self.needed_for(place) if it.operation == "signal"]

    def evaluate(
        self, signals: Any, scalars: Any, operations: Mapping[str, Callable[..., Any]]
    ) -> list[Any]:
        """Return every result, given sequences of values and a function for each operation."""
        results: list[Any] = []
        loaded = {"signal": signals, "scalar": scalars}
        for operation, arguments in self.instructions:
            if operation in loaded:
                results.append(loaded[operation][arguments[0]])
            else:
                results.append(operations[operation](*(results[at] for at in arguments)))
        return results

    def _compile(self, what: str, text: str, translate: Callable[[ast.expr], T]) -> T:
        if len(text) > MAX_LENGTH:
            raise InputError(f"A {what} may have {MAX_LENGTH} characters, not {len(text)}.")
        shown = text if len(text) <= 80 else f"{text[:80]}…"
        try:
            tree = self._parse(text)
            if _depth(tree) > MAX_DEPTH:
                raise RecursionError
            return translate(tree)
        except InputError as error:
            error.args = (f"The {what} '{shown}': {error}",)
            raise
        except (MemoryError, RecursionError):
            raise InputError(f"The {what} '{shown}' is nested over {MAX_DEPTH} deep.") from None
        except (OverflowError, SyntaxError, TypeError, ValueError):
            functions = ", ".join([*FUNCTIONS, *SCENE_FUNCTIONS])
            raise InputError(
                f"The {what} '{shown}' is not a usable expression. Use signals, variables, "
                "numbers, pi, + - * / % **, comparisons, and, or, not, `a if c else b`, "
                f"{functions}."
            ) from None

    def _parse(self, text: str) -> ast.expr:
        # A signal that is itself arithmetic is matched in the tree, where precedence is known.
        odd_names = [name for name in self._signals if not _is_arithmetic(name)]
        return parse(" ".join(text.split()), odd_names)

    def _emit(self, operation: str, *arguments: int) -> int:
        if len(self._places) >= MAX_INSTRUCTIONS:
            raise InputError(f"the cost and constraints may take {MAX_INSTRUCTIONS} operations.")
        return self._places.setdefault(Instruction(operation, arguments), len(self._places))

    def _scalar(self, value: str | float) -> int:
        if value not in self._scalars:
            self._scalars.append(value)
        return self._emit("scalar", self._scalars.index(value))

    def _fold(self, operation: str, places: Iterable[int]) -> int:
        return reduce(lambda left, right: self._emit(operation, left, right), places)

    def _negated(self, place: int) -> int:
        return self._emit("subtract", self._scalar(0.0), place)

    def _not(self, place: int) -> int:
        return self._emit("equal", place, self._scalar(0.0))

    def _value(self, node: ast.expr) -> int:
        if (text := ast.unparse(node)) in self._signals:
            return self._emit("signal", self._signals.index(text))
        match node:
            case ast.Constant(value=int() | float() as number):
                return self._scalar(float(number))
            case ast.Name(id=name):
                return self._name(name)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._value(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._negated(self._value(operand))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._not(self._value(operand))
            case ast.BinOp(left, ast.Pow(), ast.Constant(value=2)):
                return self._emit("multiply", *[self._value(left)] * 2)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._emit(_ARITHMETIC[type(op)], self._value(left), self._value(right))
            case ast.BoolOp(op, values):
                join = "maximum" if isinstance(op, ast.And) else "minimum"
                return self._not(self._fold(join, (self._not(self._value(it)) for it in values)))
            case ast.Compare(left, ops, others):
                sides = pairwise(map(self._value, [left, *others]))
                return self._fold("minimum", map(self._comparison, ops, sides))
            case ast.IfExp(test, body, orelse):
                return self._emit("where", *map(self._value, (test, body, orelse)))
            case ast.Call(ast.Name(id=name), arguments, []):
                return self._call(name, [*map(self._value, arguments)])
        raise ValueError

    def _name(self, name: str) -> int:
        if name in self._variables or name in CONSTANTS:
            return self._scalar(CONSTANTS.get(name, name))
        parts = [f"{function}({name})" for function in ("sin", "cos")]
        if all(part in self._signals for part in parts):
            return self._emit(
                "atan2", *(self._emit("signal", self._signals.index(it)) for it in parts)
            )
        known = suggest(name, [*self._signals, *self._variables])
        raise UnknownNameError(name, known)

    def _comparison(self, op: ast.cmpop, sides: tuple[int, int]) -> int:
        match op:
            case ast.Lt() | ast.Gt():
                return self._emit("less", *sides[:: 1 if isinstance(op, ast.Lt) else -1])
            case ast.LtE() | ast.GtE():
                return self._emit("less_equal", *sides[:: 1 if isinstance(op, ast.LtE) else -1])
            case ast.Eq():
                return self._emit("equal", *sides)
            case ast.NotEq():
                return self._not(self._emit("equal", *sides))
        raise ValueError

    def _call(self, name: str, given: list[int]) -> int:
        if name not in (known := [*FUNCTIONS, *ANGLES, *SCENE_FUNCTIONS]):
            raise InputError(f"there is no function '{name}'. {suggest(name, known)}")
        if name in ("min", "max") and given:
            return self._fold(f"{name}imum", given)
        if len(given) != (count := _ARGUMENTS.get(name, 1)):
            raise InputError(f"{name} takes {count} argument{'s' * (count > 1)}, not {len(given)}.")
        if name == "clip":
            return self._emit("minimum", self._emit("maximum", *given[:2]), given[2])
        if name == "hypot":
            return self._emit(
                "sqrt", self._fold("add", [self._emit("multiply", it, it) for it in given])
            )
        if name in ANGLES:

            def apply(operation: str, left: int, right: int) -> int:
                if operation == "hypot":
                    return self._call(operation, [left, right])
                return self._emit(operation, left, right)

            return euler_angle(name, given, apply)
        if name == "wrap":
            half, turn = self._scalar(math.pi), self._scalar(math.tau)
            shifted = self._emit("remainder", self._emit("add", given[0], half), turn)
            return self._emit("subtract", shifted, half)
        if name.startswith("path_"):
            return self._emit(name, *given, self._emit("project", *given))
        return self._emit(name, *given)

    def _parts(self, node: ast.expr) -> list[int]:
        """`a and b` is two constraints, so that a violation of one does not hide the other's."""
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [place for value in node.values for place in self._parts(value)]
        return [self._margin(node)]

    def _margin(self, node: ast.expr) -> int:
        match node:
            case ast.BoolOp(op, values):
                join = "minimum" if isinstance(op, ast.And) else "maximum"
                return self._fold(join, map(self._margin, values))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._negated(self._margin(operand))
            case ast.Compare(left, ops, others) if all(
                isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in ops
            ):
                sides = zip(ops, pairwise(map(self._value, [left, *others])), strict=True)
                pairs = (it if isinstance(op, ast.Gt | ast.GtE) else it[::-1] for op, it in sides)
                return self._fold("minimum", (self._emit("subtract", *pair) for pair in pairs))
        raise InputError("it must be comparisons by <, <=, > or >=, joined by `and` or `or`.")


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _is_arithmetic(name: str) -> bool:
    """Whether a signal's name is an expression as the mapping writes it, such as `a - b`."""
    with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        tree = parse(name, ())
        plain = not any(isinstance(it, ast.Attribute | ast.Subscript) for it in ast.walk(tree))
        return plain and ast.unparse(tree) == name
    return False
