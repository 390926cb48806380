"""A data set's arrays, checked and cut into episodes."""

from collections.abc import Callable, Iterable

import numpy as np

from beamplan_ros.data.datasets.layout import Array, Arrays, Part, find_parts, total_width
from beamplan_ros.data.ends import find_ends
from beamplan_ros.data.episodes import Episode, Logs, origin_of
from beamplan_ros.data.errors import check_size
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed, numbered

_SAME_STATE = 1e-3  # Of a value's range: a copy may have been rounded another way.


def read_arrays(arrays: Iterable[Array], options: ReadOptions) -> Logs:
    if options.columns.time or options.columns.time_unit:
        raise InputError("A data set's rows are steps. In place of --time, give its --rate.")
    with np.errstate(over="ignore", invalid="ignore"):
        parts = find_parts(arrays, options.columns)
        _check_forms(parts)
        notes = _notes(parts[0], options)
        states = _stack(parts, lambda part: part.states)
        actions = _stack(parts, lambda part: part.actions)
        rewards = _stack(parts, lambda part: part.rewards)[:, 0] if parts[0].rewards else None
        stops, endings = _ends(parts, states, notes)
    if origin_of(states).any():  # Only now, so that most long logs take half the memory.
        states = _stack(parts, lambda part: part.states, dtype=np.float64)
    whole = Episode(states, actions, rewards, terminal=False)
    episodes = list(map(whole.take, map(slice, [0, *stops], stops), endings))
    names = numbered("state", states.shape[1]), numbered("action", actions.shape[1])
    return Logs(episodes, *names, None, notes)


def _check_forms(parts: list[Part]) -> None:
    """Refuse, before anything is read, parts that differ or that are too large together."""
    forms = [
        [total_width(it) for it in (part.states, part.actions, part.rewards)] for part in parts
    ]
    for part, form in zip(parts, forms, strict=True):
        if form != forms[0]:
            raise InputError(f"'{part.name}' has other signals than the first episode. Remove it.")
    names = listed((it.name for it in (parts[0].states | parts[0].actions).values()), most=4)
    check_size(f"Its arrays ({names})", sum(part.steps for part in parts), sum(forms[0][:2]))


def _notes(part: Part, options: ReadOptions) -> list[str]:
    notes = []
    if part.left_out:
        notes.append(f"Images and text are left out: {listed(part.left_out)}.")
    for role, arrays in (("state", part.states), ("action", part.actions)):
        if len(arrays) > 1:
            sizes = (f"{name} ({array.width})" for name, array in arrays.items())
            notes.append(f"The {role} is {listed(sizes)}. Choose others with --{role}.")
    formulas = options.mapping.formulas
    if formulas.state or formulas.reward or formulas.episode_end:
        notes.append("It is read as it is: the configuration's expressions are not applied.")
    return notes


def _ends(parts: list[Part], states: np.ndarray, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    names = dict.fromkeys(name for part in parts for name in part.flags)
    flags = {name: np.concatenate([_flag(part, name) for part in parts]) for name in names}
    episodes = None
    if parts[0].name or parts[0].episodes:
        episodes = np.cumsum(np.concatenate(list(map(_first_rows, parts))))
    elif not any(flag[-1] for flag in flags.values()):
        notes.append("The last episode has no end flag, and counts as cut short.")
    breaks = _breaks(parts, states, notes) if all(part.following for part in parts) else False
    stops, endings = find_ends(len(states), flags, episodes, notes, breaks)
    flagged = find_ends(len(states), flags, episodes, [])[0] if np.any(breaks) else stops
    if unflagged := len(stops) - len(flagged):
        notes.append(
            f"At {unflagged:,} rows with no end flag, the next observation is not the next row's. "
            "Each was taken as a time-out."
        )
    return stops, endings


def _flag(part: Part, name: str) -> np.ndarray:
    if name not in part.flags:
        return np.zeros(part.steps, bool)
    return _load(part.flags[name], part.steps)[:, 0] != 0


def _first_rows(part: Part) -> np.ndarray:
    """Whether each row [steps] starts a group, or has a new episode number."""
    is_first = np.arange(part.steps) == 0
    for array in part.episodes.values():
        is_first[1:] = np.diff(array.load(np.float64).ravel()) != 0
    return is_first


def _breaks(parts: list[Part], states: np.ndarray, notes: list[str]) -> np.ndarray | bool:
    """Return the rows [steps] whose next observation is not the next row's."""
    following = _stack(parts, lambda part: part.following, finite=False)
    is_break = np.zeros(len(states), bool)
    for ours, theirs in zip(following.T, states.T, strict=True):
        tolerance = _SAME_STATE * np.ptp(theirs) + 4 * np.spacing(np.abs(theirs).max())
        is_break[:-1] |= ~(np.abs(ours[:-1] - theirs[1:]) <= tolerance)
    if is_break.mean() <= 0.5:
        return is_break
    ours, theirs = following.sum(axis=1, dtype=float), states.sum(axis=1, dtype=float)
    name = next(iter(parts[0].following.values())).name
    found = f"'{name}' differs from the next row at most steps"
    if np.mean(np.isin(ours, theirs) & (ours != theirs)) > 0.5:
        raise InputError(
            f"{found}: the rows are shuffled, or several robots' rows alternate. Save each "
            "episode's steps together and in order."
        )
    notes.append(f"{found}, and was not used. Check that the rows are in order.")
    return False


def _stack(
    parts: list[Part], role: Callable[[Part], Arrays], finite: bool = True, dtype: type = np.float32
) -> np.ndarray:
    """Return [steps, values]: the parts' rows in turn, and their arrays side by side."""
    if len(parts) == len(role(parts[0])) == 1:  # A long log is not held twice.
        return _load(next(iter(role(parts[0]).values())), parts[0].steps, finite, dtype)
    shape = sum(part.steps for part in parts), total_width(role(parts[0]))
    matrix: np.ndarray = np.empty(shape, dtype)
    row = 0
    for part in parts:
        column, rows = 0, slice(row, row := row + part.steps)
        for array in role(part).values():
            columns = slice(column, column := column + array.width)
            matrix[rows, columns] = _load(array, part.steps, finite, dtype)
    return matrix


def _load(array: Array, steps: int, finite: bool = True, dtype: type = np.float32) -> np.ndarray:
    matrix = array.load(dtype).reshape(-1, array.width)[:steps]
    if finite and not (is_finite := np.isfinite(matrix)).all():
        row, column = np.unravel_index(np.argmin(is_finite), matrix.shape)
        value = "NaN" if np.isnan(matrix[row, column]) else "an infinite value"
        raise InputError(
            f"'{array.name}' holds {value} at row {row}, column {column}. Every value must be "
            "finite: repair or remove such rows."
        )
    return matrix
