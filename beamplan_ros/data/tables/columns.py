"""Which column of which file each name stands for."""

from collections import defaultdict
from pathlib import Path

from beamplan_ros.config.formulas import Formulas
from beamplan_ros.data.errors import NotALogError
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.tables.header import Header, find_header, plain
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Expression
from beamplan_ros.names import listed, suggest


class ColumnIndex:
    """The columns of one log's files. A file's name may stand in front, as in `odom.x`."""

    def __init__(self, headers: dict[Path, Header]) -> None:
        self.headers = headers
        self.names = list(dict.fromkeys(it for header in headers.values() for it in header.names))
        self._places: dict[str, list[tuple[Path, int]]] = defaultdict(list)
        self._spellings: dict[str, str] = {}
        for path, header in headers.items():
            for column, name in enumerate(header.names):
                for spelling in (name, f"{path.stem}.{name}", f"{path.stem}/{name}"):
                    self._places[plain(spelling)].append((path, column))
                    self._spellings[spelling] = plain(spelling)

    def has(self, name: str) -> bool:
        return plain(name) in self._places

    def find(self, name: str) -> tuple[Path, int]:
        self.need(name)
        found = self._places[plain(name)]
        found = [it for it in found if self.headers[it[0]].names[it[1]] == name] or found
        files = list(dict.fromkeys(path for path, _ in found))
        if len(files) > 1:
            raise NotALogError(
                f"'{name}' is a column of {listed(file.name for file in files)}. Write the one "
                f"that you mean as '{files[0].stem}.{name}', and give each run its own folder."
            )
        if len(found) > 1:
            raise InputError(f"Several columns are named '{name}'. Rename all but one.")
        return found[0]

    def formulas(self, options: ReadOptions) -> Formulas:
        """Return what the flags or the mapping make of these columns."""
        given, mapped = options.columns, options.mapping.formulas
        formulas = Formulas(
            tuple(map(self._expression, given.state)) or mapped.state,
            given.action or mapped.action,
            self._expression(given.reward) if given.reward else mapped.reward,
            mapped.episode_end,
        )
        if not formulas.state or not formulas.action:
            raise NotALogError(
                "Name its columns with --time, --state a,b and --action u. It has: "
                f"{listed(self.names)}."
            )
        for name in (*formulas.signals, *formulas.action):
            self.need(name)
        return formulas

    def need(self, name: str) -> None:
        if not self.has(name):
            raise NotALogError(f"There is no column '{name}'. {suggest(name, self.names)}")

    def _expression(self, text: str) -> Expression:
        if self.has(text):
            return Expression(text, is_name=True)
        key = plain(text)
        try:
            return Expression(text, known=[k for k, v in self._spellings.items() if v in key])
        except InputError as error:
            raise NotALogError(
                f"There is no column '{text}' among {listed(self.names)}, and {error} A name "
                "with dots, slashes or brackets must be a column's whole name."
            ) from None


def index_columns(paths: list[Path], options: ReadOptions) -> ColumnIndex:
    """Of several files, one with no header is passed over: a silent topic gives an empty file."""
    given, mapped = options.columns, options.mapping.formulas
    wanted = [*(given.state or mapped.signals), *(given.action or mapped.action), given.time]
    headers = {}
    for path in paths:
        try:
            headers[path] = find_header(path, [name for name in wanted if name])
        except NotALogError:
            if path == paths[-1] and not headers:
                raise
    return ColumnIndex(headers)


def has_all_columns(path: Path, options: ReadOptions) -> bool:
    try:
        index_columns([path], options).formulas(options)
    except InputError:
        return False
    return True
