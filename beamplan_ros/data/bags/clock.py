"""When the node would have had each of a bag's messages.

A position is a message's place in the files, and a stream is the positions of one topic.
"""

from dataclasses import dataclass

import numpy as np

from beamplan_ros.data.recording import INSTANT, SAME_MOMENT, usual_interval
from beamplan_ros.data.restarts import find_restarts, reversals, separate_runs

_COARSE = 0.05  # The share of commands that lie between two states of their own stamp.


@dataclass(frozen=True)
class Arrivals:
    stamps: np.ndarray  # [positions]: nanoseconds of receipt, by the recorder's clock.
    states: list[np.ndarray]
    commands: np.ndarray
    rewards: np.ndarray
    clock: np.ndarray
    simulated: np.ndarray  # [clock]: the nanoseconds that /clock gave.

    @property
    def fastest(self) -> np.ndarray:
        return max(self.states, key=len)


def node_times(
    arrivals: Arrivals, use_sim_time: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times [positions] by the node's clock, and one between each two runs."""
    restarts = find_restarts(arrivals.stamps, [*arrivals.states, arrivals.commands, arrivals.clock])
    restarts |= _simulator_resets(arrivals, restarts)
    stamps, gaps = separate_runs(arrivals.stamps, restarts, notes)
    times = _break_ties(stamps, arrivals, notes)
    order = np.argsort(stamps[arrivals.clock], kind="stable")
    received = stamps[arrivals.clock[order]]
    waits, advances = np.diff(received), np.diff(arrivals.simulated[order]).clip(min=0)
    in_run = np.diff(np.searchsorted(gaps, received)) == 0
    if not waits[in_run].any():
        return times, gaps
    if not use_sim_time:
        if abs((speed := advances[in_run].sum() / waits[in_run].sum()) - 1) > 0.02:
            notes.append(
                f"Its /clock ran at {speed:.2f} of real time. If the node will follow that "
                "clock, set `use_sim_time: true` in the configuration."
            )
        return times, gaps
    elapsed = received - received[0]
    simulated = np.cumsum(np.append(0, np.where(in_run, advances, waits)))

    def follow(moments: np.ndarray) -> np.ndarray:
        since = moments - received[0]
        beyond = since - since.clip(0, elapsed[-1])  # Before and after the clock: at real speed.
        return np.interp(since, elapsed, simulated).round().astype(np.int64) + beyond

    return follow(times), follow(gaps)


def _simulator_resets(arrivals: Arrivals, known: set[int]) -> set[int]:
    """Where /clock goes back while the recorder's own clock goes on."""
    stamps, clock = arrivals.stamps, arrivals.clock
    is_state = np.isin(np.arange(len(stamps)), np.concatenate(arrivals.states))
    # A state is published together with the clock, and may be recorded just before it.
    lead = SAME_MOMENT * min(usual_interval(stamps[it]) for it in (clock, arrivals.fastest))
    resets = set()
    for index in reversals(arrivals.simulated):
        before, first = clock[index - 1 : index + 1].tolist()
        if known.isdisjoint(range(before + 1, first + 1)):
            while is_state[first - 1] and stamps[clock[index]] - stamps[first - 1] <= lead:
                first -= 1
            resets.add(first)
    return resets


def _break_ties(stamps: np.ndarray, arrivals: Arrivals, notes: list[str]) -> np.ndarray:
    """Return times [positions] that keep the file's order among messages of one stamp."""
    ties = np.cumsum(np.diff(stamps, prepend=stamps[0]) != 0)

    def sides(these: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether one of `others` with the same stamp comes before, and after: [2, these]."""
        places = np.searchsorted(others, these) - 1, np.searchsorted(others, these, "right")
        return np.append(ties[others], -1)[np.array(places)] == ties[these]

    commands, rewards = arrivals.commands, arrivals.rewards
    if sides(commands, arrivals.fastest).all(axis=0).mean() > _COARSE:
        return _spread(stamps, ties, arrivals)
    follows, precedes = np.any([sides(commands, stream) for stream in arrivals.states], axis=0)
    is_early = precedes & ~follows
    times = stamps.copy()
    # One stamp for each state and its command, from first to last: written from a table's rows.
    in_rows = np.array_equal(stamps[commands], stamps[arrivals.fastest])
    if not in_rows:
        times[commands[is_early]] -= INSTANT
    elif is_early.any():
        notes.append("Each command has a state's stamp, and was taken as the answer to that state.")
    if not in_rows or np.array_equal(stamps[commands], stamps[rewards]):
        times[rewards[sides(rewards, commands[~is_early | in_rows])[0]]] += INSTANT
    return times


def _spread(stamps: np.ndarray, ties: np.ndarray, arrivals: Arrivals) -> np.ndarray:
    """The clock ticks more slowly than the loop runs: space each tie's states over that tick.

    A command, and whatever follows it, goes just before the next state. A tick at any time since
    the last state then finds the answer to that state.
    """
    is_first = np.diff(ties, prepend=-1) > 0
    is_state = np.isin(np.arange(len(stamps)), arrivals.fastest)
    is_command = np.isin(np.arange(len(stamps)), arrivals.commands)
    answered = _latest(is_command) >= _latest(is_state | is_first)
    so_far = np.cumsum(is_state, dtype=np.int64)
    so_far -= (so_far - is_state)[is_first][ties]
    slots = np.where(answered, so_far, np.maximum(so_far - 1, 0))

    usual = round(usual_interval(stamps[is_first]))
    lengths = np.diff(stamps[is_first], append=stamps[-1])
    ends_run = (lengths <= 0) | (lengths > 1.5 * usual)
    lengths[ends_run] = usual
    # A run starts and ends part of the way through a tick.
    counts, starts_run = np.bincount(ties, is_state).astype(np.int64), np.roll(ends_run, 1)
    missing = (int(np.median(counts)) - counts).clip(min=0) * (starts_run | ends_run)
    slots += (missing * starts_run)[ties]
    offsets = lengths[ties] * slots // (counts + missing).clip(min=1)[ties]
    return stamps + offsets - answered * INSTANT


def _latest(mask: np.ndarray) -> np.ndarray:
    """The last position so far at which `mask` is true, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))
