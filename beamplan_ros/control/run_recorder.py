"""The planner's own runs, written as CSV files that `data.runs` reads."""

import csv
import errno
import os
import threading
from collections import deque
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.tokens import Transition

# The first marks the file as a run. An episode with no terminal row was cut off by a time-out.
FIRST_COLUMNS = ("beamplan_episode", "time", "planned", "terminal", "reward")
STATE_PREFIX = "state:"
ACTION_PREFIX = "action:"
_WRITE_EVERY_S = 0.25  # No more than this is lost if the node is killed.
_MOST_WAITING = 100_000  # Rows, while the disk hangs.


class RunRow(NamedTuple):
    state: np.ndarray  # [N]
    action: np.ndarray  # [M]
    reward: float | None
    planned: bool  # The action was a plan's, and not the fallback.
    terminal: bool = False  # The task itself ended.


class RunRecorder:
    """Writes one new file in `folder`, from a thread of its own, so that `add` never waits."""

    def __init__(self, folder: str | Path, info: ModelInfo, time_step: float | None) -> None:
        self.problem: str | None = None  # Why rows are being lost.
        self._time_step = time_step
        self._episode = 0
        self._ticks = 0
        self._episode_start = 0  # In ticks.
        self._header = [
            *FIRST_COLUMNS,
            *(STATE_PREFIX + name for name in info.state_names),
            *(ACTION_PREFIX + name for name in info.action_names),
        ]
        try:
            self.path, self._file = _new_file(Path(folder).expanduser())
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"Cannot record into '{folder}': {error}.") from None
        self._rows: deque[list[object]] = deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    def add(self, row: RunRow) -> None:
        if len(self._rows) >= _MOST_WAITING:
            self.problem = f"{self.path} cannot be written fast enough"
            self.end_episode()
        elif self._thread.is_alive():
            time = self._time_step and round(self._ticks * self._time_step, 9)
            facts = [self._episode, time, int(row.planned), int(row.terminal), row.reward]
            self._rows.append([*facts, *row.state.tolist(), *row.action.tolist()])
            self._ticks += 1

    def add_tick(
        self, finished: Transition | None, planned: bool | None, *, terminal: bool, continues: bool
    ) -> None:
        """A run holds only the planner's own commands. `planned` is None for any other."""
        if finished and planned is not None:
            self.add(RunRow(*finished, planned, terminal))
        if planned is None or not continues:
            self.end_episode()

    def end_episode(self) -> None:
        self._episode += self._ticks > self._episode_start
        self._episode_start = self._ticks

    def close(self, wait_s: float | None = None) -> None:
        self._closing.set()
        self._thread.join(wait_s)

    def _write_until_closed(self) -> None:
        try:
            with self._file as file:
                writer = csv.writer(file)
                closing = False
                writer.writerow(self._header)
                while not closing:
                    closing = self._closing.wait(_WRITE_EVERY_S)
                    writer.writerows(self._rows.popleft() for _ in range(len(self._rows)))
                    file.flush()
                    if not os.fstat(file.fileno()).st_nlink:
                        raise OSError(errno.ENOENT, "it has been deleted")
            if self._ticks == 0:
                self.path.unlink()
        except OSError as error:
            self.problem = f"{self.path} cannot be written ({error.strerror}). Set record again"


def _new_file(folder: Path) -> tuple[Path, TextIO]:
    folder.mkdir(parents=True, exist_ok=True)
    for number in count():
        path = folder / f"run-{datetime.now():%Y%m%d-%H%M%S}-{number}.csv"
        with suppress(FileExistsError):
            return path, path.open("x", encoding="utf-8", newline="")
    raise AssertionError
