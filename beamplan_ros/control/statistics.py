"""Counts of ticks and plan times, in constant memory."""

import numpy as np

PLANS_KEPT = 10_000


class TickStatistics:
    def __init__(self) -> None:
        self.ticks = 0  # While active.
        self.missed_ticks = 0  # Those on which the action planned for them did not leave.
        self.plans = 0
        self.last_plan_ms = 0.0
        self._plan_ms = np.zeros(PLANS_KEPT)

    def note_ticks(self, count: int, *, missed: bool) -> None:
        self.ticks += count
        self.missed_ticks += count * missed

    def note_plan(self, plan_ms: float) -> None:
        self._plan_ms[self.plans % PLANS_KEPT] = self.last_plan_ms = plan_ms
        self.plans += 1

    def plan_times(self) -> dict[str, float]:
        """The last plan's milliseconds, and percentiles over the last PLANS_KEPT."""
        if not self.plans:
            return {}
        median, worst = np.percentile(self._plan_ms[: self.plans], [50, 99]).tolist()
        return {"plan_ms": self.last_plan_ms, "plan_ms_p50": median, "plan_ms_p99": worst}
