"""What logs hold, in a few figures."""

from typing import Any

import numpy as np

from beamplan_ros.data.episodes import Logs


def summarize(logs: Logs) -> dict[str, Any]:
    episodes, steps = logs.episodes, logs.steps
    rewards = [episode.rewards[:, None] for episode in episodes if episode.rewards is not None]
    returns = [float(part.sum(dtype=float)) for part in rewards]
    signals = []
    for kind, names, parts in (
        ("state", logs.state_names, [episode.states for episode in episodes]),
        ("action", logs.action_names, [episode.actions for episode in episodes]),
        ("reward", ["reward"], rewards),
    ):
        if not parts:
            continue
        lows = np.min([part.min(axis=0) for part in parts], axis=0).tolist()
        highs = np.max([part.max(axis=0) for part in parts], axis=0).tolist()
        means = np.sum([part.sum(axis=0, dtype=float) / steps for part in parts], axis=0).tolist()
        signals += [
            {"name": name, "part": kind, "min": low, "mean": mean, "max": high}
            for name, low, mean, high in zip(names, lows, means, highs, strict=True)
        ]
    return {
        "episodes": len(episodes),
        "steps": steps,
        "state_dim": len(logs.state_names),
        "action_dim": len(logs.action_names),
        "mean_return": float(np.mean(returns)) if returns else None,
        "return_range": [min(returns), max(returns)] if returns else None,
        "length_range": [min(map(len, episodes)), max(map(len, episodes))],
        "terminals": sum(episode.terminal for episode in episodes),
        "time_step": logs.time_step,
        "signals": signals,
        "constant": [signal["name"] for signal in signals if signal["min"] == signal["max"]],
        "notes": logs.notes,
    }
