"""Files and folders in, episodes out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import h5py

from beamplan_ros.data.bags import read_bag
from beamplan_ros.data.d4rl import read_d4rl
from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.limits import check_size
from beamplan_ros.data.minari import episode_groups, read_minari
from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.recording import SECOND, Recording
from beamplan_ros.data.sampling import sample_recording
from beamplan_ros.data.sources import Source, find_sources, naming
from beamplan_ros.data.tables import read_table
from beamplan_ros.errors import InputError
from beamplan_ros.signals.names import listed


def read_logs(paths: Sequence[str | Path], options: ReadOptions | None = None) -> Logs:
    """Read every log in these files and folders, all at one time step."""
    options = options or ReadOptions()
    sources = find_sources(paths)
    if options.columns != Columns() and all(source.kind != "table" for source in sources):
        raise InputError(
            "--time, --state, --action and --reward name the columns of CSV files, and none was "
            "given. For a bag, use --config."
        )
    contents = []
    for source in sources:
        with naming(source):
            contents.append(_read(source, options))
    rate, notes = (options.rate, []) if options.rate else _own_rate(contents)
    parts: list[Logs] = []
    for source in sources:
        with naming(source):
            parts.append(_sample(contents.pop(0), rate, options))  # Popped, to free its memory.
            _check_alike(parts[-1], parts[0], sources[0])
        prefix = f"{source}: " if len(sources) > 1 else ""
        notes += [prefix + note for note in parts[-1].notes]
    episodes = [episode for part in parts for episode in part.episodes]
    logs = replace(parts[0], episodes=episodes, time_step=rate and 1 / rate, notes=notes)
    check_size("Together, the logs", logs.steps, len(logs.state_names) + len(logs.action_names))
    return logs


def _read(source: Source, options: ReadOptions) -> Logs | Recording:
    if source.kind == "bag":
        return read_bag(source.files, options)
    if source.kind == "table":
        return read_table(source.files[0], options)
    try:
        with h5py.File(source.files[0], "r") as file:
            logs = read_minari(file) if episode_groups(file) else read_d4rl(file)
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"It is damaged, or is not HDF5 ({error}). Copy it again.") from error
    formulas = options.mapping.formulas
    if formulas.state or formulas.reward or formulas.episode_end:
        logs.notes.append("HDF5 is read as it is: the configuration's expressions are not applied.")
    return logs


def _own_rate(contents: list[Logs | Recording]) -> tuple[float | None, list[str]]:
    """The rate of the slowest signal in any log, so that none is stretched."""
    timed = [each for each in contents if isinstance(each, Recording) and each.is_timed]
    if not timed:
        return None, []
    interval = max(recording.slowest.interval for recording in timed)
    if not interval:
        raise InputError("Every state in these logs has the same time. Record for longer.")
    rate = float(f"{SECOND / interval:.3g}")
    return rate, [f"Sampled at {rate:g} Hz, the slowest signal's rate. Choose another with --rate."]


def _sample(content: Logs | Recording, rate: float | None, options: ReadOptions) -> Logs:
    if isinstance(content, Logs):
        return content
    # An untimed table's rows are one nanosecond apart, so each is one tick.
    return sample_recording(content, rate if rate and content.is_timed else SECOND, options)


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
