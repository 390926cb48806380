"""When the node would have ticked during a recording."""

import numpy as np

from beamplan_ros.control.tick_scheduler import RATE_TOLERANCE
from beamplan_ros.data.errors import check_size
from beamplan_ros.data.recording import Recording, Stream

GAP_PERIODS = 3  # A longer silence is a gap. Through a shorter one, a signal is held.
SAME_MOMENT = 0.1  # Of a period: messages published together reach a recorder in any order.


def longest_hold(stream: Stream, period: int) -> float:
    return GAP_PERIODS * max(period, stream.interval)


def tick_times(recording: Recording, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ticks' times [ticks], and which of them follow a gap or a reset [ticks]."""
    slowest = recording.slowest
    times = slowest.times
    gaps = np.flatnonzero(np.diff(times) > longest_hold(slowest, period)) + 1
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
