"""A recording as the node would have seen it: `config.sampler`'s work, on whole columns."""

from dataclasses import replace

import numpy as np

from beamplan_ros.config.formulas import COMBINATIONS
from beamplan_ros.control.tick_scheduler import RATE_TOLERANCE
from beamplan_ros.data.episodes import Episode, Logs, stored_states
from beamplan_ros.data.errors import check_size
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.recording import SAME_MOMENT, SECOND, Recording, Stream
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Expression
from beamplan_ros.names import listed


class _Ticks:
    """The ticks of one recording, and which of them are still fit to learn from."""

    def __init__(self, recording: Recording, period: int) -> None:
        self.period = period
        self.times, self.is_first = _tick_times(recording, period)
        self.is_last = np.append(self.is_first[1:], True)
        following = np.append(self.times[1:], self.times[-1] + period)
        self.ends = np.minimum(following, self.times + period * 3 // 2)
        self.kept = np.ones(len(self.times), bool)
        self.notes = list(recording.notes)
        if splits := self.is_first.sum() - 1:
            self.notes.append(f"Gaps and resets split it into {splits + 1:,} parts.")

    def drop(self, which: np.ndarray, reason: str) -> None:
        if count := np.count_nonzero(which & self.kept):
            self.notes.append(f"Dropped {count:,} of {len(which):,} steps: {reason}.")
            self.kept &= ~which

    def compute(self, expression: Expression, signals: dict[str, np.ndarray]) -> np.ndarray:
        values = stored_states(np.broadcast_to(expression(signals), self.times.shape))
        self.drop(~np.isfinite(values), f"'{expression.text}' is not finite")
        return values


def sample_recording(recording: Recording, rate: float, options: ReadOptions) -> Logs:
    """Return the episodes that a node ticking at `rate` would have lived through."""
    formulas = recording.formulas
    ticks = _Ticks(recording, round(SECOND / rate))
    signals: dict[str, np.ndarray] = {}
    for stream in recording.inputs:
        signals.update(_hold(stream, ticks, options.state_timeout))
    expressions = formulas.state_expressions(len(signals))
    states = np.stack([ticks.compute(expression, signals) for expression in expressions], axis=1)
    actions, commanded_at = _actions(recording, ticks, options.mapping.command.timeout)

    rewards = None
    if formulas.reward:
        taken = dict(zip(recording.commands.names, actions.T, strict=True))
        rewards = ticks.compute(formulas.reward, {**signals, **taken}).astype(np.float32)
    elif recording.rewards:
        rewards = _combine(recording.rewards, ticks, commanded_at, options.mapping.reward_combine)
    ended = np.zeros(len(states), bool)
    if formulas.episode_end:
        ended = ticks.compute(formulas.episode_end, signals) != 0
        ticks.drop(ended & np.roll(ended, 1) & ~ticks.is_first, "`episode_end` was already true")
    parts = np.searchsorted(ticks.times[ticks.is_first], recording.endings, "right") - 1
    ended[np.flatnonzero(ticks.is_last)[parts.clip(min=0)]] = True

    episodes = _cut(Episode(states, actions.astype(np.float32), rewards, False), ticks, ended)
    if not episodes:
        raise InputError(f"No episode of two or more steps is left. {' '.join(ticks.notes)}")
    state_names = [expression.text for expression in expressions]
    return Logs(episodes, state_names, recording.commands.names, 1 / rate, ticks.notes)


def sample_steps(logs: Logs, rate: float) -> Logs:
    """Return the steps that ticks at `rate` would meet, with the rewards between them summed."""
    ratio = 1 / (logs.time_step * rate) if logs.time_step else 1
    if abs(ratio - 1) <= RATE_TOLERANCE:
        return logs
    if ratio < 1:
        raise InputError(f"It holds {ratio * rate:g} steps a second. Choose that rate or a lower.")

    def sample(episode: Episode) -> Episode:
        rows = (np.arange(0, len(episode) - 1e-3, ratio) + 1e-6).astype(np.int64)
        rewards = None if episode.rewards is None else np.add.reduceat(episode.rewards, rows)
        return replace(episode.take(rows, episode.terminal), rewards=rewards)

    note = f"It holds {ratio * rate:g} steps a second, and was sampled at {rate:g} Hz."
    return replace(logs, episodes=list(map(sample, logs.episodes)), notes=[*logs.notes, note])


def _tick_times(recording: Recording, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ticks' times [ticks], and which of them follow a gap or a reset [ticks]."""
    slowest = recording.slowest
    times = slowest.times
    gaps = np.flatnonzero(np.diff(times) > slowest.longest_hold(period)) + 1
    resets = np.searchsorted(times, recording.resets - _lead(recording, period))
    restarts = np.searchsorted(times, recording.restarts)
    edges = np.unique(np.concatenate([[0, len(times)], gaps, resets, restarts]))
    starts, stops = times[edges[:-1]], times[edges[1:] - 1]
    width = sum(len(stream.names) for stream in [*recording.inputs, recording.commands])
    check_size("At this control rate, the log", int(np.sum(stops - starts)) // period, width)
    beats = _beats(recording, period)
    runs = [_run(beats, start, stop, period) for start, stop in zip(starts, stops, strict=True)]
    return np.concatenate(runs), np.concatenate([np.arange(len(run)) == 0 for run in runs])


def _lead(recording: Recording, period: int) -> int:
    """How long before its reset an episode's first state may have been recorded."""
    return 0 if recording.is_table else int(SAME_MOMENT * min(period, recording.slowest.interval))


def _beats(recording: Recording, period: int) -> np.ndarray:
    """The arrivals that ticks keep in step with, or none if nothing comes at the control rate.

    Through jitter, a fixed grid beside such a stream would see some messages twice and skip others.
    """

    def keeps_pace(stream: Stream) -> bool:
        return abs(stream.interval / period - 1) <= RATE_TOLERANCE

    def total_age(stream: Stream) -> float:
        ages = (stream.times - other.times[other.newest(stream.times)] for other in pacers)
        return sum(float(np.median(age)) for age in ages)

    pacers = list(filter(keeps_pace, recording.inputs))
    if pacers:
        times = min(pacers, key=total_age).times  # Of topics published together, the last.
    elif keeps_pace(recording.commands):
        times = recording.commands.times  # The logged controller's own ticks.
    else:
        return np.zeros(0, np.int64)
    return times[np.append(np.diff(times) > SAME_MOMENT * period, True)]  # A burst is one tick.


def _run(beats: np.ndarray, start: int, stop: int, period: int) -> np.ndarray:
    """Ticks from `start` to `stop`: on every beat, and a period apart where beats are missing."""
    margin = SAME_MOMENT * period  # The pacing topic may come just after the slowest.
    beats = beats[np.searchsorted(beats, start) : np.searchsorted(beats, stop + int(margin))]
    if len(beats) == 0:
        return np.arange(start, stop + 1, period)
    counts = np.append(np.rint(np.diff(beats) / period), (stop - beats[-1]) // period + 1)
    counts = np.maximum(counts, 1).astype(np.int64)
    since_beat = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    before = np.arange(beats[0] - period, start - 1, -period)[::-1]
    return np.concatenate([before, np.repeat(beats, counts) + since_beat * period])


def _hold(stream: Stream, ticks: _Ticks, timeout: float) -> dict[str, np.ndarray]:
    """Return each signal's newest value [ticks]."""
    rows = stream.newest(ticks.times)
    names = listed(stream.names, most=3)
    ticks.drop(rows < 0, f"{names} had not come yet")
    age = ticks.times - stream.times[rows]
    ticks.drop(age > timeout * SECOND, f"{names} older than state_timeout ({timeout:g} s)")
    # The node would hold on until that time-out, but a frozen signal teaches false dynamics.
    silence = np.diff(stream.times, append=max(ticks.times[-1], stream.times[-1]))[rows]
    frozen = (silence > stream.longest_hold(ticks.period)) & (age > ticks.period / 2)
    ticks.drop(frozen, f"a gap in {names}")
    return dict(zip(stream.names, stream.values[rows].T, strict=True))


def _actions(
    recording: Recording, ticks: _Ticks, timeout: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tick's action [ticks, M], and when it was commanded [ticks].

    That is the first command after the tick, which answers its state, or else the one in force.
    """
    commands = recording.commands
    rows = commands.newest(ticks.times)
    if not recording.is_table:
        first = commands.newest(ticks.times - 1) + 1
        rows = np.where(first <= commands.newest(ticks.ends - 1), first, rows)
    actions, commanded_at = commands.values[rows], commands.times[rows]
    runs = np.searchsorted(recording.restarts, ticks.times)
    unknown = (rows < 0) | (np.searchsorted(recording.restarts, commanded_at) < runs)
    # A command sent before a run began is no newer than the run.
    began = ticks.times[np.searchsorted(runs, runs[unknown])]
    first_message = min(stream.times[0] for stream in recording.inputs)
    commanded_at[unknown] = np.where(runs[unknown] > 0, began, first_message)
    if timeout is not None:
        expired = ticks.times - commanded_at > timeout * SECOND
        actions[expired] = 0
        unknown &= ~expired
        if count := np.count_nonzero(expired & ticks.kept):
            ticks.notes.append(f"{count:,} steps came after command.timeout: their action is zero.")
    ticks.drop(unknown, "no command had come yet")
    ticks.drop((np.abs(actions) > np.finfo(np.float32).max).any(axis=1), "the command is too large")
    return actions.clip(np.finfo(np.float32).min, np.finfo(np.float32).max), commanded_at


def _combine(stream: Stream, ticks: _Ticks, commanded_at: np.ndarray, how: str) -> np.ndarray:
    """Return the reward [ticks] that followed each tick."""
    # A reward that is recorded just after a state, before any answer to it, is the last tick's.
    margin = int(SAME_MOMENT * ticks.period)
    delay = commanded_at - ticks.times
    opens = ticks.times + np.where(delay < 0, margin, np.minimum(delay, margin))
    closes = np.minimum(np.append(opens[1:], ticks.ends[-1] + margin), ticks.ends + margin)
    before, last = stream.newest(opens), stream.newest(closes)
    values = stream.values[:, 0]
    totals = np.append(np.cumsum(values), 0.0)  # Row -1, before any reward, is zero.
    counts = last - before
    with np.errstate(all="ignore"):
        rewards = COMBINATIONS[how](totals[last] - totals[before], counts, values[last])
        rewards = rewards.astype(np.float32)
    if missing := np.count_nonzero((counts == 0) & ticks.kept):
        # Among sparse rewards silence means zero. Among steady ones, zero could be a windfall.
        sparse = how == "sum" and missing > ticks.kept.sum() / 2
        nearest = np.maximum.accumulate(np.where(counts > 0, np.arange(len(counts)), 0))
        nearest = np.maximum(nearest, np.argmax(counts > 0))
        rewards = np.where(counts > 0, rewards, np.float32(0) if sparse else rewards[nearest])
        given = "zero" if sparse else "the step before's"
        ticks.notes.append(f"No reward came for {missing:,} steps: theirs is {given}.")
    ticks.drop(~np.isfinite(rewards), "the reward is not finite")
    return rewards


def _cut(whole: Episode, ticks: _Ticks, ended: np.ndarray) -> list[Episode]:
    goes_on = ticks.kept & np.roll(ticks.kept, -1) & ~ticks.is_last & ~ended
    is_start = ~np.roll(goes_on, 1)
    ticks.drop(is_start & ~goes_on, "alone between gaps")
    starts = np.flatnonzero(ticks.kept & is_start)
    stops = np.flatnonzero(ticks.kept & ~goes_on) + 1
    return list(map(whole.take, map(slice, starts, stops), ended[stops - 1]))
