"""Files and folders in, episodes out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from beamplan_ros.config.indexed_names import IndexedNames
from beamplan_ros.data.bags.reader import read_bag
from beamplan_ros.data.datasets.arrow import read_arrow
from beamplan_ros.data.datasets.hdf5 import read_hdf5
from beamplan_ros.data.datasets.npz import read_npz
from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.errors import EmptyRunError, NotALogError, check_size, naming
from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.recording import SECOND, Recording
from beamplan_ros.data.repeats import repeat_notes
from beamplan_ros.data.runs import expected_signals, is_as_recorded, read_run, restore_signals
from beamplan_ros.data.sampling import sample_recording, sample_steps
from beamplan_ros.data.sources import Source, find_sources, reading
from beamplan_ros.data.tables.columns import has_all_columns
from beamplan_ros.data.tables.reader import has_time, read_tables
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed

# By a source's kind. Logs already hold steps, and a Recording is still to be sampled.
READERS: dict[str, Callable[[list[Path], ReadOptions], Logs | Recording]] = {
    "bag": read_bag,
    "table": read_tables,
    "run": read_run,
    "hdf5": read_hdf5,
    "npz": read_npz,
    "arrow": read_arrow,
}


def read_logs(paths: Sequence[str | Path], options: ReadOptions | None = None) -> Logs:
    """Read every log in these files and folders, all at one time step."""
    options = options or ReadOptions()
    sources, notes = find_sources(paths)
    sources.sort(key=lambda source: source.kind == "run")  # The other logs set the standard.
    contents = _read_all(_join_tables(sources, options), options, notes)
    rate = options.rate or _own_rate(contents.values(), notes)
    parts = _sample_all(contents, rate, options)
    first, *others = parts.values()
    notes += _notes_by_source(parts) if others else first.notes
    episodes = [episode for part in parts.values() for episode in part.episodes]
    logs = replace(first, episodes=episodes, time_step=rate and 1 / rate, notes=notes)
    _check_total(logs.steps, logs)
    return logs


def _join_tables(sources: list[Source], options: ReadOptions) -> list[Source]:
    """A folder's tables that each have only some of the columns are one log, a topic a file."""
    tables = [it.files[0] for it in sources if it.kind == "table" and len(sources) > 1]
    whole = [file for file in tables if has_all_columns(file, options)]
    counts = Counter(file.absolute().parent for file in whole)
    # A folder's only whole table may still have its time in the file beside it.
    parts = {*tables} - {
        file for file in whole if counts[file.absolute().parent] > 1 or has_time(file, options)
    }
    joined: dict[Path | int, Source] = {}
    for place, source in enumerate(sources):
        file = source.files[0]
        key = file.absolute().parent if file in parts else place
        joined.setdefault(key, replace(source, files=[])).files.extend(source.files)
    return list(joined.values())


def _read_all(
    sources: list[Source], options: ReadOptions, notes: list[str]
) -> dict[Source, Logs | Recording]:
    """Return the sources that are logs, and what each holds."""
    kinds = {source.kind for source in sources} - {"run"}
    if options.columns != Columns() and kinds == {"bag"}:
        raise InputError(
            "--time, --state, --action and --reward name the columns of CSV files or the arrays "
            "of data sets, and none was given. For a bag, use --config."
        )
    # Beside tables, the columns that were named are theirs.
    for_others = replace(options, columns=Columns()) if "table" in kinds else options
    contents, refused, steps = {}, [], 0
    for source in sources:
        try:
            with reading(source):
                given = options if source.kind == "table" else for_others
                content = READERS[source.kind](source.files, given)
        except NotALogError as error:
            refused.append((source, error))
            continue
        if isinstance(content, Logs):
            _check_total(steps := steps + content.steps, content)
        contents[source] = content
    _check_indices(contents)
    for source, refusal in sorted(refused, key=lambda it: it[0].kind == "foreign"):
        was_meant = source.is_named or any(source.kind == it.kind for it in contents)
        if not contents or (was_meant and not isinstance(refusal, EmptyRunError)):
            raise refusal
        notes.append(f"Left out {refusal}")
    return contents


def _check_indices(contents: dict[Source, Logs | Recording]) -> None:
    """An index such as `position[0]` must stand for the same joint in every bag."""
    first: list[IndexedNames] = []
    for source, content in contents.items():
        if isinstance(content, Recording):
            first = first or content.indexed
            with naming(source):
                for ours, theirs in zip(content.indexed, first, strict=False):
                    ours.check_order(theirs)


def _check_total(steps: int, logs: Logs) -> None:
    check_size("Together, the logs", steps, len(logs.state_names) + len(logs.action_names))


def _own_rate(contents: Collection[Logs | Recording], notes: list[str]) -> float | None:
    """The rate of the slowest signal in any log, so that none is stretched."""
    stated = [1 / it.time_step for it in contents if isinstance(it, Logs) and it.time_step]
    timed = [each for each in contents if isinstance(each, Recording) and each.is_timed]
    if not timed:
        return min(stated, default=None)
    interval = max(recording.slowest.interval for recording in timed)
    if not interval:
        raise InputError("Every state in these logs has the same time. Record for longer.")
    rate = min([float(f"{SECOND / interval:.3g}"), *stated])
    notes.append(f"Sampled at {rate:g} Hz, the slowest signal's rate. Choose another with --rate.")
    return rate


def _sample_all(
    contents: dict[Source, Logs | Recording], rate: float | None, options: ReadOptions
) -> dict[Source, Logs]:
    """Return each log at this rate, with the signals of the first. `contents` is emptied."""
    recorded = [
        (content.state_names, content.action_names)
        for source, content in contents.items()
        if isinstance(content, Logs) and source.kind == "run" and is_as_recorded(source.files[0])
    ]
    sources = list(contents)
    parts: dict[Source, Logs] = {}
    for source in sources:
        with naming(source):
            logs = _sample(contents.pop(source), rate, options)  # Popped, to free its memory.
            first = parts.get(sources[0])
            if source.kind == "run":
                standards = [*expected_signals(options, logs), *recorded]
                standards = [(first.state_names, first.action_names)] if first else standards
                logs = restore_signals(logs, source.files[0], standards)
                if first and not first.has_reward:
                    unrewarded = [replace(it, rewards=None) for it in logs.episodes]
                    logs = replace(logs, episodes=unrewarded)
            if first:
                _check_alike(logs, first, sources[0])
            parts[source] = logs
    return parts


def _sample(content: Logs | Recording, rate: float | None, options: ReadOptions) -> Logs:
    if isinstance(content, Logs):
        is_timed = bool(content.time_step)
        logs = sample_steps(content, rate) if rate else content
    else:
        is_timed = content.is_timed
        # An untimed table's rows are one nanosecond apart, so each is one tick.
        logs = sample_recording(content, rate if rate and is_timed else SECOND, options)
    time_step = 1 / rate if rate and is_timed else None
    return replace(logs, notes=logs.notes + repeat_notes(logs, time_step))


def _notes_by_source(parts: dict[Source, Logs]) -> list[str]:
    """Each note once, however many logs it is about."""
    about = defaultdict(list)
    for source, part in parts.items():
        for note in part.notes:
            about[note].append(str(source))
    others = {
        note: f" and {len(it) - 1:,} other logs" * (len(it) > 1) for note, it in about.items()
    }
    return [f"{names[0]}{others[note]}: {note}" for note, names in about.items()]


def _check_alike(logs: Logs, first: Logs, first_source: Source) -> None:
    for what, ours, theirs in (
        ("state", logs.state_names, first.state_names),
        ("action", logs.action_names, first.action_names),
        ("reward", ["one"] * logs.has_reward, ["one"] * first.has_reward),
    ):
        if ours != theirs:
            raise InputError(
                f"Its {what} ({listed(ours)}) is not like that of {first_source} "
                f"({listed(theirs)}). Give only logs of the same signals together."
            )
