"""Files and folders in, episodes out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from beamplan_ros.config.indexed_names import IndexedNames
from beamplan_ros.data.bags.reader import read_bag
from beamplan_ros.data.datasets.arrow import open_arrow
from beamplan_ros.data.datasets.hdf5 import open_hdf5
from beamplan_ros.data.datasets.npz import open_npz
from beamplan_ros.data.datasets.reader import read_dataset
from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.errors import EmptyRunError, NotALogError, check_size, naming
from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.recording import SECOND, Recording
from beamplan_ros.data.repeats import repeat_notes
from beamplan_ros.data.run_signals import expected_signals, match_signals
from beamplan_ros.data.runs import has_moved_columns, is_as_recorded, read_run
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
    "hdf5": partial(read_dataset, open_hdf5),
    "npz": partial(read_dataset, open_npz),
    "arrow": partial(read_dataset, open_arrow),
}


def read_logs(paths: Sequence[str | Path], options: ReadOptions | None = None) -> Logs:
    """Read every log in these files and folders, all at one time step."""
    options = options or ReadOptions()
    sources, notes = find_sources(paths)
    sources.sort(key=lambda source: source.kind == "run")  # The other logs set the standard.
    sources, contents = _read_all(_join_tables(sources, options), options, notes)
    rate = options.rate or _own_rate(contents, notes)
    recorded = [
        (content.state_names, content.action_names)
        for source, content in zip(sources, contents, strict=True)
        if isinstance(content, Logs) and source.kind == "run" and is_as_recorded(source.files[0])
    ]
    parts: list[Logs] = []
    for source in sources:
        with naming(source):
            parts.append(_sample(contents.pop(0), rate, options))  # Popped, to free its memory.
            if source.kind == "run":
                first = [(parts[0].state_names, parts[0].action_names)] * (len(parts) > 1)
                standards = first or [*expected_signals(options, parts[-1]), *recorded]
                parts[-1] = match_signals(parts[-1], standards) or _in_own_order(source, parts[-1])
            if source.kind == "run" and not parts[0].has_reward:
                unrewarded = [replace(it, rewards=None) for it in parts[-1].episodes]
                parts[-1] = replace(parts[-1], episodes=unrewarded)
            _check_alike(parts[-1], parts[0], sources[0])
    notes += _notes_by_source(sources, parts) if len(sources) > 1 else parts[0].notes
    episodes = [episode for part in parts for episode in part.episodes]
    logs = replace(parts[0], episodes=episodes, time_step=rate and 1 / rate, notes=notes)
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
) -> tuple[list[Source], list[Logs | Recording]]:
    """Return the sources that are logs, and what each holds."""
    kinds = {source.kind for source in sources} - {"run"}
    if options.columns != Columns() and kinds == {"bag"}:
        raise InputError(
            "--time, --state, --action and --reward name the columns of CSV files or the arrays "
            "of data sets, and none was given. For a bag, use --config."
        )
    # Beside tables, the columns that were named are theirs.
    for_others = replace(options, columns=Columns()) if "table" in kinds else options
    kept, contents, refused, steps = [], [], [], 0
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
        kept.append(source)
        contents.append(content)
    _check_indices(kept, contents)
    for source, refusal in sorted(refused, key=lambda it: it[0].kind == "foreign"):
        was_meant = source.is_named or any(source.kind == it.kind for it in kept)
        if not kept or (was_meant and not isinstance(refusal, EmptyRunError)):
            raise refusal
        notes.append(f"Left out {refusal}")
    return kept, contents


def _check_indices(sources: list[Source], contents: list[Logs | Recording]) -> None:
    """An index such as `position[0]` must stand for the same joint in every bag."""
    first: list[IndexedNames] = []
    for source, content in zip(sources, contents, strict=True):
        if isinstance(content, Recording):
            first = first or content.indexed
            with naming(source):
                for ours, theirs in zip(content.indexed, first, strict=False):
                    ours.check_order(theirs)


def _check_total(steps: int, logs: Logs) -> None:
    check_size("Together, the logs", steps, len(logs.state_names) + len(logs.action_names))


def _own_rate(contents: list[Logs | Recording], notes: list[str]) -> float | None:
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


def _in_own_order(source: Source, run: Logs) -> Logs:
    note = (
        "Its columns have been moved, so the model's signals will be in the file's new order. To "
        "restore theirs, give --config, --from, or the logs that its model was trained on."
    )
    return replace(run, notes=run.notes + [note] * has_moved_columns(source.files[0]))


def _notes_by_source(sources: list[Source], parts: list[Logs]) -> list[str]:
    """Each note once, however many logs it is about."""
    about = defaultdict(list)
    for source, part in zip(sources, parts, strict=True):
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
