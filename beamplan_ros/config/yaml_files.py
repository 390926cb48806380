"""YAML files that users give, within limits on their size and depth."""

from pathlib import Path
from typing import Any

import yaml

from beamplan_ros.errors import InputError

MAX_DEPTH = 32


class LimitError(InputError):
    """The file is too large or too deeply nested to be parsed."""


class ShallowLoader(yaml.BaseLoader):
    """Reads every value as text, and stops at MAX_DEPTH: PyYAML's time grows with the depth."""

    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth > MAX_DEPTH:
            raise LimitError(f"Line {self.line + 1}: YAML may be nested {MAX_DEPTH} deep at most.")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def read_at_most(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(size + 1)
    if len(content) > size:
        raise LimitError(f"It may have {size:,} bytes at most.")
    return content
