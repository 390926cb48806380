"""Arithmetic over named signals: on one tick's numbers, or on a whole log's columns at once."""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from beamplan_ros.errors import InputError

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


class _Elementwise(SimpleEval):
    """simpleeval cut down to floats, with conditions that work on arrays. True is 1."""

    def __init__(self) -> None:
        super().__init__(operators=_OPERATORS, functions=FUNCTIONS)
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

    def __init__(self, text: str, *, is_name: bool = False) -> None:
        """With `is_name`, the text is one signal's name, whatever characters it holds."""
        if len(text) > MAX_LENGTH:
            raise InputError(f"An expression may have {MAX_LENGTH} characters, not {len(text)}.")
        self._evaluator = _Elementwise()
        try:
            one_line = " ".join(text.split())
            self._tree = ast.Name(text) if is_name else ast.parse(one_line, mode="eval").body
            self.text = ast.unparse(self._tree)
            nodes = list(ast.walk(self._tree))
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            used = (node.id for node in nodes if isinstance(node, ast.Name) and node not in called)
            self.names = [name for name in dict.fromkeys(used) if name not in CONSTANTS]
            self(dict.fromkeys(self.names, 1.0))  # Every branch runs, so this finds every mistake.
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
                f"+ - * / % **, comparisons, and, or, not, `a if c else b`, {', '.join(FUNCTIONS)}."
            ) from error

    def __call__(self, signals: Mapping[str, Any]) -> Any:
        """Return a number, or [rows] from signals of [rows]. It may be NaN or infinite."""
        self._evaluator.names = {**CONSTANTS, **{name: signals[name] for name in self.names}}
        with np.errstate(all="ignore"):
            return self._evaluator.value(self._tree)
