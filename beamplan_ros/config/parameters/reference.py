"""The parameter reference's tables, from the declarations. To bring the page up to date:

python -m beamplan_ros.config.parameters.reference docs/parameters.md
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

import yaml

from beamplan_ros.config.mapping import KEYS
from beamplan_ros.config.parameters.nodes import TABLES, PlannerParameters
from beamplan_ros.config.parameters.table import Table


def updated(page: str) -> str:
    """Fill in the table under each `<!-- table: NAME -->` of a page."""
    tables = {table.__name__: _parameter_table(table) for table in TABLES}
    tables["Mapping"] = _markdown(["Key", "Meaning"], ([f"`{k}`", v] for k, v in KEYS.items()))
    return re.sub(
        r"(<!-- table: (\w+) -->\n)(\|.*\n)*", lambda found: found[1] + tables[found[2]], page
    )


def _parameter_table(table: type[Table]) -> str:
    header, rows = ["Parameter", "Default", "Values", "Meaning"], []
    for name, rule in table.rules().items():
        default = yaml.safe_dump([table.defaults()[name]], default_flow_style=True).strip()[1:-1]
        rows.append([f"`{name}`", f"`{default}`", rule.allowed, rule.description])
        if table is PlannerParameters:
            rows[-1].append("yes" if rule.live else "no")
    return _markdown(header + ["Live"] * (table is PlannerParameters), rows)


def _markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text()))
