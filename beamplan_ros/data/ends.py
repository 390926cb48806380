"""Where episodes end, by the flags and episode numbers of tables and data sets."""

import numpy as np

_NAMES = {
    "terminal": "terminals terminal terminations termination terminated is_terminal",
    # d3rlpy's `episode_terminals` and RLDS's `is_last` mark every end, whatever caused it.
    "timeout": "timeouts timeout truncations truncation truncated episode_terminals is_last",
    "done": "dones done next.done is_done",
    "start": "episode_starts episode_start is_first",
}
FLAGS = {name: role for role, names in _NAMES.items() for name in names.split()}
EPISODE_NAMES = (
    *(f"episode{end}" for end in ("", "_index", "_id", "_ids", "_idx", "_number")),
    *("trajectory_id", "traj_id"),
)


def find_ends(
    rows: int,
    flags: dict[str, np.ndarray],
    episodes: np.ndarray | None,
    notes: list[str],
    breaks: np.ndarray | bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row after each episode's last [episodes], and whether that is an ending.

    `flags` are booleans [rows] under names in FLAGS, and `episodes` [rows] changes with the
    episode. `breaks` [rows] marks other rows that the next does not follow from.
    """
    is_last = np.append(np.zeros(rows - 1, bool), True)
    if episodes is not None:
        is_last[:-1] = episodes[1:] != episodes[:-1]
    is_end = is_last | breaks
    raised: dict[str, np.ndarray] = {}
    for name, flag in flags.items():
        role, following = FLAGS[name], np.roll(flag, -1)
        raised[role] = raised.get(role, False) | flag
        goes_on = flag & following & ~is_last
        # A few flags in a row are episodes of one step. Many are a robot that stays at its goal.
        in_runs = episodes is not None or (goes_on.sum() > flag.sum() / 2 and not flag.all())
        if role == "start":
            is_end |= following
        elif in_runs and goes_on.any():
            notes.append(f"The end flags of '{name}' come in runs. Only a run's last row ends one.")
            is_end |= flag & ~goes_on
        else:
            is_end |= flag
    stops = np.flatnonzero(is_end) + 1
    at_end = {role: flag[stops - 1] for role, flag in raised.items()}
    if "terminal" in at_end or "done" not in at_end:
        return stops, at_end.get("terminal", np.zeros(len(stops), bool))
    if "timeout" in at_end:
        return stops, at_end["done"] & ~at_end["timeout"]
    return stops, _endings(at_end["done"], np.diff(stops, prepend=0), notes)


def _endings(done: np.ndarray, lengths: np.ndarray, notes: list[str]) -> np.ndarray:
    """A bare `done` does not say why. A time limit shows as a greatest length that recurs."""
    timed_out = done & (lengths == lengths.max())
    timed_out &= timed_out.sum() > 1
    endings = done & ~timed_out
    taken = []
    if timed_out.any():
        taken.append(f"a time-out in the {timed_out.sum():,} episodes of {lengths.max():,} rows")
    if endings.any():
        taken.append("an ending in the shorter ones" if taken else "an ending, not a time-out")
    if taken:
        notes.append(
            f"`done` was taken as {', and as '.join(taken)}. To say which it is, name it "
            "`terminated` or `truncated`."
        )
    return endings
