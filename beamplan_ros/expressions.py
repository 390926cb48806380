"""Arithmetic over named signals: on one tick's numbers, or on a whole log's columns at once."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from beamplan_ros.errors import InputError

T = TypeVar("T")
MAX_LENGTH = 2_000
CONSTANTS = {"pi": np.pi}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "atan2": np.arctan2,
    "clip": np.clip,
    "cos": np.cos,
    "exp": np.exp,
    "hypot": np.hypot,
    "log": np.log,
    "max": lambda first, *rest: reduce(np.maximum, rest, first),
    "min": lambda first, *rest: reduce(np.minimum, rest, first),
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "wrap": lambda angle: (angle + np.pi) % (2 * np.pi) - np.pi,
}
# Of a quaternion's x, y, z and w. Apart from FUNCTIONS, since a variable may have such a name.
ANGLES = ("roll", "pitch", "yaw")
_CLIP_KEYWORDS = ("a_min", "a_max", "min", "max")
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Not: lambda value: np.logical_not(value) * 1.0,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


def euler_angle(name: str, quaternion: Sequence[T], apply: Callable[[str, T, T], T]) -> T:
    """Return one of ANGLES, about fixed axes as tf2's getRPY gives it.

    `apply` does add, subtract, multiply, hypot and atan2, on arrays or on a cost's operations.
    """
    x, y, z, w = quaternion

    def products(join: str, a: T, b: T, c: T, d: T) -> T:
        return apply(join, apply("multiply", a, b), apply("multiply", c, d))

    def sine_and_cosine(axis: T, other: T) -> tuple[T, T]:
        """Of roll or yaw, each times the cosine of pitch."""
        half = products("add", w, axis, other, y)
        along = products("add", w, w, other, other)
        across = products("add", axis, axis, y, y)
        return apply("add", half, half), apply("subtract", along, across)

    if name == "pitch":
        half = products("subtract", w, y, z, x)
        return apply("atan2", apply("add", half, half), apply("hypot", *sine_and_cosine(z, x)))
    return apply("atan2", *(sine_and_cosine(x, z) if name == "roll" else sine_and_cosine(z, x)))


def _angle_of_arrays(name: str, x: Any, y: Any, z: Any, w: Any) -> Any:
    def apply(operation: str, left: Any, right: Any) -> Any:
        return (FUNCTIONS.get(operation) or getattr(np, operation))(left, right)

    # Drivers send zeros for "unknown", which would read as 0 rad.
    return np.where(
        x * x + y * y + z * z + w * w > 0, euler_angle(name, (x, y, z, w), apply), np.nan
    )


class _Elementwise(SimpleEval):
    """simpleeval cut down to floats, with conditions that work on arrays. True is 1."""

    def __init__(self) -> None:
        angles = {name: partial(_angle_of_arrays, name) for name in ANGLES}
        super().__init__(operators=_OPERATORS, functions={**FUNCTIONS, **angles})
        kept = (ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
        self.nodes: dict[type, Callable[[Any], Any]] = {
            **{kind: self.nodes[kind] for kind in kept},
            ast.Constant: lambda node: np.float64(node.value + 0.0),
            ast.IfExp: lambda node: np.where(*map(self.value, (node.test, node.body, node.orelse))),
            ast.BoolOp: self._connect,
            ast.Compare: self._compare,
        }

    def value(self, node: ast.expr) -> Any:
        return self.eval("", previously_parsed=node)

    def _connect(self, node: ast.BoolOp) -> Any:
        return reduce(self.operators[type(node.op)], map(self.value, node.values)) * 1.0

    def _compare(self, node: ast.Compare) -> Any:
        sides = pairwise(map(self.value, [node.left, *node.comparators]))
        tests = (self.operators[type(op)](*pair) for op, pair in zip(node.ops, sides, strict=True))
        return reduce(np.logical_and, tests) * 1.0


class Expression:
    """A checked formula. `text` is spelt one way, so that spacing never changes a signal's name."""

    def __init__(self, text: str, *, is_name: bool = False, known: Iterable[str] = ()) -> None:
        """With `is_name`, the text is one signal's name, whatever characters it holds.

        Names in `known` may stand in it as they are, such as `pose.yaw`, `/odom/x` or `cmd[0]`.
        """
        if len(text) > MAX_LENGTH:
            raise InputError(f"An expression may have {MAX_LENGTH} characters, not {len(text)}.")
        self._evaluator = _Elementwise()
        try:
            self._tree = ast.Name(text) if is_name else parse(" ".join(text.split()), known)
            self.text = ast.unparse(self._tree)
            nodes = list(ast.walk(self._tree))
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            used = (node.id for node in nodes if isinstance(node, ast.Name) and node not in called)
            self.names = [it for it in dict.fromkeys(used) if is_name or it not in CONSTANTS]
            self(dict.fromkeys(self.names, 1.0))  # Every branch runs, so this finds every mistake.
        except InputError:
            raise
        except (
            InvalidExpression,
            ArithmeticError,
            KeyError,
            MemoryError,
            RecursionError,
            SyntaxError,
            TypeError,
            ValueError,
        ) as error:
            raise InputError(
                f"'{text}' is not a usable expression. Use signals' names, numbers, pi, "
                f"+ - * / % **, comparisons, and, or, not, `a if c else b`, "
                f"{', '.join(FUNCTIONS)}, and {', '.join(ANGLES)} of a quaternion's x, y, z and w."
            ) from error

    def __call__(self, signals: Mapping[str, Any]) -> Any:
        """Return a number, or [rows] from signals of [rows]. It may be NaN or infinite."""
        self._evaluator.names = {**CONSTANTS, **{name: signals[name] for name in self.names}}
        with np.errstate(all="ignore"):
            return self._evaluator.value(self._tree)

    @property
    def is_name(self) -> bool:
        """Whether it is one signal, with nothing computed."""
        return self.names == [self.text]


def parse(text: str, known: Iterable[str]) -> ast.expr:
    """Parse the text, with each known name that Python would split up as one name."""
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
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            _check_call(node)
            _check_quaternion_order(node)
    return tree


def _check_call(call: ast.Call) -> None:
    """NumPy would take a further argument as the array to write into."""
    function = FUNCTIONS.get(getattr(call.func, "id", ""))
    most = 3 if function is np.clip else getattr(function, "nin", len(call.args))
    if len(call.args) > most or any(it.arg not in _CLIP_KEYWORDS for it in call.keywords):
        raise TypeError("too many arguments")


def _check_quaternion_order(call: ast.Call) -> None:
    """Many logs put w first, and the angle of parts in the wrong order is wrong with no sign."""
    parts = "".join(getattr(it, "id", "?")[-1] for it in call.args).lower()
    if getattr(call.func, "id", "") in ANGLES and sorted(parts) == [*"wxyz"] and parts != "xyzw":
        raise InputError(f"'{ast.unparse(call)}' must have its parts in the order x, y, z, w.")
