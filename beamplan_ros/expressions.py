"""The expression language, of the mapping's signals and of costs and constraints.

An expression is compiled into a list of instructions. `Bytecode.evaluate` runs them on NumPy or on
torch, and the C back end has an interpreter of its own. Importing this needs no torch.
"""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.names import suggest

T = TypeVar("T")
MAX_LENGTH = 2_000
MAX_DEPTH = 100  # Of a cost or a constraint.
MAX_INSTRUCTIONS = 1000  # Of a cost and its constraints, which run for every beam and tick.
PADDING = 0.03  # Metres round a footprint, for the errors of the model and of the laser.
# A violation below this is none. One of the padding alone is scaled to stay below it: the search
# avoids it like any other, and a robot that was parked within its padding may still drive off.
NEGLIGIBLE = 1e-7
CONSTANTS = {"pi": math.pi}
# The number of each function's arguments. None is one or more.
FUNCTIONS: dict[str, int | None] = {
    **dict.fromkeys(("abs", "cos", "exp", "log", "sin", "sqrt", "tan", "tanh", "wrap"), 1),
    **dict.fromkeys(("atan2", "hypot"), 2),
    **dict.fromkeys(("max", "min"), None),
    "clip": 3,
}
# Apart from FUNCTIONS, since a variable may have such a name.
ANGLES = dict.fromkeys(("roll", "pitch", "yaw"), 4)
# Of a point, which has two coordinates or three.
SCENE_FUNCTIONS = dict.fromkeys(("clearance", "path_distance", "path_remaining"))
# In the order of the native back end's `enum Operation`.
OPERATIONS = (
    *("add", "subtract", "multiply", "divide", "remainder", "pow", "minimum", "maximum"),
    *("less", "less_equal", "equal", "where", "atan2"),
    *("abs", "cos", "exp", "log", "sin", "sqrt", "tan", "tanh"),
    *("clearance", "project", "path_distance", "path_remaining"),
)
NUMPY_OPERATIONS: dict[str, Any] = {
    **{name: getattr(np, name, None) for name in (*OPERATIONS, "hypot")},
    # On one tick's numbers, NumPy's own functions for these take ten times as long.
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "less": lambda left, right: (left < right) * 1.0,
    "less_equal": lambda left, right: (left <= right) * 1.0,
    "equal": lambda left, right: (left == right) * 1.0,
    "pow": np.power,
    "atan2": np.arctan2,
}
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
}
_UNUSABLE = (MemoryError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError)
_SYNTAX = (
    "Use names, numbers, pi, + - * / % **, comparisons, and, or, not, `a if c else b`, "
    f"{', '.join(sorted(FUNCTIONS))}, and {', '.join(ANGLES)} of a quaternion's x, y, z and w."
)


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


class Bytecode:
    """The compiler and the evaluator. A subclass says what a name stands for."""

    def __init__(self, functions: Mapping[str, int | None]) -> None:
        self.instructions: list[Instruction] = []
        self._functions = functions
        self._scalars: list[str | float] = []
        self._places: dict[Instruction, int] = {}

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
                results.append(operations[operation](*[results[at] for at in arguments]))
        return results

    def _name(self, name: str) -> int:
        raise NotImplementedError

    def _emit(self, operation: str, *arguments: int) -> int:
        """Return the place of the result. What is written twice is computed once."""
        instruction = Instruction(operation, arguments)
        if instruction not in self._places:
            self._places[instruction] = len(self.instructions)
            self.instructions.append(instruction)
        return self._places[instruction]

    def _scalar(self, value: str | float) -> int:
        if value not in self._scalars:
            self._scalars.append(value)
        return self._emit("scalar", self._scalars.index(value))

    def _fold(self, operation: str, places: Iterable[int]) -> int:
        return reduce(lambda left, right: self._emit(operation, left, right), places)

    def _negated(self, place: int) -> int:
        # 0 - x would lose the sign of a zero, which decides between pi and -pi in atan2.
        return self._emit("multiply", self._scalar(-1.0), place)

    def _not(self, place: int) -> int:
        return self._emit("equal", place, self._scalar(0.0))

    def _value(self, node: ast.expr) -> int:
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
                _check_quaternion_order(node)
                return self._call(name, [*map(self._value, arguments)])
        raise ValueError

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
        if name not in self._functions:
            raise InputError(f"there is no function '{name}'. {suggest(name, self._functions)}")
        if len(given) != (count := self._functions[name] or max(len(given), 1)):
            raise InputError(f"{name} takes {count} argument{'s' * (count > 1)}, not {len(given)}.")
        if name in ("min", "max"):
            return self._fold(f"{name}imum", given)
        if name == "clip":
            return self._emit("minimum", self._emit("maximum", *given[:2]), given[2])
        if name == "hypot":
            return self._emit("sqrt", self._dot(given, given))
        if name in ANGLES:
            return self._euler_angle(name, *given)
        if name == "wrap":
            half = self._scalar(math.pi)
            shifted = self._emit("add", given[0], half)
            wrapped = self._emit("remainder", shifted, self._scalar(math.tau))
            return self._emit("subtract", wrapped, half)
        return self._emit(name, *given)

    def _dot(self, left: list[int], right: list[int]) -> int:
        pairs = zip(left, right, strict=True)
        return self._fold("add", [self._emit("multiply", *pair) for pair in pairs])

    def _euler_angle(self, name: str, x: int, y: int, z: int, w: int) -> int:
        """About fixed axes, as tf2's getRPY gives it."""
        # The sine and cosine of roll or of yaw, each times the cosine of pitch.
        axis, other = (x, z) if name == "roll" else (z, x)
        half = self._dot([w, other], [axis, y])
        sine = self._emit("add", half, half)
        along = self._dot([w, other], [w, other])
        cosine = self._emit("subtract", along, self._dot([axis, y], [axis, y]))
        if name == "pitch":
            cosine = self._call("hypot", [sine, cosine])
            half = self._emit("subtract", self._dot([w], [y]), self._dot([z], [x]))
            sine = self._emit("add", half, half)
        return self._emit("atan2", sine, cosine)


class Expression(Bytecode):
    """One of the mapping's. `text` is spelt one way, so spacing never changes a signal's name."""

    def __init__(self, text: str, *, is_name: bool = False, known: Iterable[str] = ()) -> None:
        """With `is_name`, the text is one signal's name, whatever characters it holds.

        Names in `known` may stand in it as they are, such as `pose.yaw`, `/odom/x` or `cmd[0]`.
        """
        super().__init__({**FUNCTIONS, **ANGLES})
        if len(text) > MAX_LENGTH:
            raise InputError(f"An expression may have {MAX_LENGTH} characters, not {len(text)}.")
        try:
            tree = ast.Name(text) if is_name else _parse(text, known)
            self.text = ast.unparse(tree)
            nodes = list(ast.walk(tree))
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            used = (node.id for node in nodes if isinstance(node, ast.Name) and node not in called)
            self.names = [it for it in dict.fromkeys(used) if is_name or it not in CONSTANTS]
            self._result = self._value(tree)
        except _UNUSABLE as error:
            cause = f": {error}" if isinstance(error, InputError) else "."
            raise InputError(f"'{text}' is not a usable expression{cause} {_SYNTAX}") from None

    def __call__(self, signals: Mapping[str, Any]) -> Any:
        """Return a number, or [rows] from signals of [rows]. It may be NaN or infinite."""
        values = [signals[name] for name in self.names]
        with np.errstate(all="ignore"):
            return self.evaluate(values, self._scalars, NUMPY_OPERATIONS)[self._result]

    @property
    def is_name(self) -> bool:
        """Whether it is one signal, with nothing computed."""
        return self.names == [self.text]

    def _name(self, name: str) -> int:
        if name in self.names:
            return self._emit("signal", self.names.index(name))
        return self._scalar(CONSTANTS[name])

    def _call(self, name: str, given: list[int]) -> int:
        if name == "hypot" and len(given) == 2:  # NumPy's own, in which no square overflows.
            return self._emit(name, *given)
        result = super()._call(name, given)
        if name in ANGLES:  # Drivers send zeros for "unknown", which would read as 0 rad.
            return self._emit("where", self._dot(given, given), result, self._scalar(math.nan))
        return result


class Formula(Bytecode):
    """A cost and constraints. `cost` and `margins` are places of results.

    A constraint holds where its margin is >= 0.
    """

    def __init__(
        self,
        signals: Sequence[str],
        variables: Iterable[str],
        cost: str | None,
        constraints: Sequence[str],
        footprint: float | tuple[tuple[float, float], ...] | None = None,
        pose: tuple[int, ...] = (),
    ) -> None:
        """signals: the N + M names of the state and the action.

        pose: for a footprint, the signals that are x, y and the heading, or its cosine and sine.
        """
        super().__init__({**FUNCTIONS, **ANGLES, **SCENE_FUNCTIONS})
        self._signals = list(signals)
        self.signal_count = len(signals)
        self._variables = sorted(variables)
        self.dimensions: dict[str, int] = {}  # Of the points of `clearance`, and of `project`.
        for name in {*self._variables} & {*signals, *CONSTANTS, *FUNCTIONS, *SCENE_FUNCTIONS}:
            raise InputError(f"The variable '{name}' has the name of a signal or a function.")
        self.cost = None if cost is None else self._compile("cost", cost, self._value)
        self.margins = [
            place
            for text in constraints
            for place in self._compile("constraint", text, self._parts)
        ]
        self.unscaled_margins = [*self.margins]
        self.polygon = np.array(footprint) if isinstance(footprint, tuple) else None
        if footprint:
            self._add_footprint(footprint, [self._emit("signal", it) for it in pose])

    def _add_footprint(self, footprint: float | tuple[Any, ...], pose: list[int]) -> None:
        if self.dimensions.setdefault("clearance", 2) != 2:
            raise InputError("A footprint is flat, so it cannot go with clearance(x, y, z).")
        x, y, *heading = pose
        if isinstance(footprint, tuple):  # With a heading, `clearance` is that of the polygon.
            angle = heading[0] if len(heading) == 1 else self._emit("atan2", *heading[::-1])
            gap = self._emit("clearance", x, y, self._emit("add", angle, self._scalar(0.0)))
        else:
            gap = self._emit("subtract", self._emit("clearance", x, y), self._scalar(footprint))
        padded = self._emit("subtract", gap, self._scalar(PADDING))
        self.margins += [gap, self._emit("multiply", padded, self._scalar(NEGLIGIBLE / 1e3))]
        self.unscaled_margins.append(padded)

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

    @cached_property
    def path_terms(self) -> list[int | None]:
        """The places of the cost's `path_remaining` and `path_distance`."""
        needed = [] if self.cost is None else self.needed_for(self.cost)
        return [
            next((self._places[it] for it in needed if it.operation == name), None)
            for name in ("path_remaining", "path_distance")
        ]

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

    def _compile(self, what: str, text: str, translate: Callable[[ast.expr], T]) -> T:
        if len(text) > MAX_LENGTH:
            raise InputError(f"A {what} may have {MAX_LENGTH} characters, not {len(text)}.")
        shown = text if len(text) <= 80 else f"{text[:80]}…"
        try:
            # A signal that is itself arithmetic is matched in the tree, where precedence is known.
            tree = _parse(text, [name for name in self._signals if not _is_arithmetic(name)])
            if _depth(tree) > MAX_DEPTH:
                raise RecursionError
            return translate(tree)
        except InputError as error:
            error.args = (f"The {what} '{shown}': {error}",)
            raise
        except (MemoryError, RecursionError):
            raise InputError(f"The {what} '{shown}' is nested over {MAX_DEPTH} deep.") from None
        except _UNUSABLE:
            raise InputError(
                f"The {what} '{shown}' is not a usable expression. {_SYNTAX} Of a point, there are "
                f"{', '.join(SCENE_FUNCTIONS)}."
            ) from None

    def _emit(self, operation: str, *arguments: int) -> int:
        if len(self.instructions) >= MAX_INSTRUCTIONS:
            raise InputError(f"the cost and constraints may take {MAX_INSTRUCTIONS} operations.")
        return super()._emit(operation, *arguments)

    def _call(self, name: str, given: list[int]) -> int:
        if name not in SCENE_FUNCTIONS:
            return super()._call(name, given)
        if len(given) not in (2, 3):
            raise InputError(f"{name} takes 2 arguments or 3, not {len(given)}.")
        operation = "clearance" if name == "clearance" else "project"
        if (before := self.dimensions.setdefault(operation, len(given))) != len(given):
            raise InputError(f"{name} has {len(given)} coordinates here, and {before} elsewhere.")
        if name == "clearance":
            return self._emit(name, *given)
        return self._emit(name, *given[:2], self._emit("project", *given), *given[2:])

    def _value(self, node: ast.expr) -> int:
        if (text := ast.unparse(node)) in self._signals:
            return self._emit("signal", self._signals.index(text))
        return super()._value(node)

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


def _parse(text: str, known: Iterable[str]) -> ast.expr:
    """Parse the text, with each known name that Python would split up as one name."""
    text = " ".join(text.split())
    # Without a letter, a name could be a number or an operator.
    names = [it for it in known if not it.isidentifier() and any(map(str.isalpha, it))]
    originals: dict[str, str] = {}
    prefix = "_" * (max(map(len, re.findall("_+", text)), default=0) + 1)  # Not in the text.

    def placeholder(found: re.Match[str]) -> str:
        originals[name := f"{prefix}{len(originals)}"] = found[0]
        return name

    if names:
        spellings = (
            "[ _]+".join(map(re.escape, re.split(r"[\s_]+", name)))
            for name in sorted(names, key=len, reverse=True)
        )
        pattern = rf"(?<![\w.])(?:{'|'.join(spellings)})(?![\w.\[])"
        text = re.sub(pattern, placeholder, text, flags=re.IGNORECASE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python's advice on its own syntax is no use here.
        tree = ast.parse(text, mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = originals.get(node.id, node.id)
    return tree


def _check_quaternion_order(call: ast.Call) -> None:
    """Many logs put w first, and the angle of parts in the wrong order is wrong with no sign."""
    parts = "".join(getattr(it, "id", "?")[-1] for it in call.args).lower()
    if getattr(call.func, "id", "") in ANGLES and sorted(parts) == [*"wxyz"] and parts != "xyzw":
        raise InputError(f"'{ast.unparse(call)}' must have its parts in the order x, y, z, w.")


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _is_arithmetic(name: str) -> bool:
    """Whether a signal's name is an expression as the mapping writes it, such as `a - b`."""
    with suppress(*_UNUSABLE):
        tree = _parse(name, ())
        plain = not any(isinstance(it, ast.Attribute | ast.Subscript) for it in ast.walk(tree))
        return plain and ast.unparse(tree) == name
    return False
