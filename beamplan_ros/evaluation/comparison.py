"""Whether a model that was trained on predicts better than the one that it came from."""

import numpy as np

from beamplan_ros.data.episodes import Logs
from beamplan_ros.evaluation.prediction import Predictor, logged_future, logged_situation
from beamplan_ros.models.model import Model
from beamplan_ros.training.split import held_out_ticks, unseen_episodes

TICKS_AHEAD = 5
_MOST_STARTS = {True: 100, False: 2000}  # A model that reads tokens takes one start at a time.
_SAME = 0.03


def compare(old: Model, new: Model, logs: Logs) -> tuple[float | None, str]:
    """Return the new model's error over the old one's, and a sentence on it.

    That is a geometric mean of the signals'. There is none if nothing was held out for long enough.
    """
    runs = [it for it in logs.episodes if it.is_run]
    episodes = runs or unseen_episodes(new.info, logs.episodes)
    starts = [
        (episode, int(tick))
        for episode in episodes
        for tick in np.flatnonzero(held_out_ticks(episode) if runs else np.ones(len(episode)))
        if tick + TICKS_AHEAD < len(episode)
    ]
    if not starts:
        return None, ""
    starts = starts[:: -(-len(starts) // _MOST_STARTS[new.profile.binned_states])]
    real = np.array([logged_future(new.info, *it, TICKS_AHEAD)[-1] for it in starts])
    situations = [
        logged_situation(new.info, *it, new.info.context_size, TICKS_AHEAD) for it in starts
    ]

    def error(model: Model) -> np.ndarray:
        predicted = Predictor(model, model.info.context_size, "cpu")(situations)
        return np.abs(predicted.states[:, -1] - real).mean(axis=0) + 1e-12

    ratio = float(np.exp(np.log(error(new) / error(old)).mean()))
    how = "better than" if ratio < 1 else "worse than"
    how = "about as well as" if abs(ratio - 1) < _SAME else how
    return ratio, (
        f"The new model predicts {how} the old one: from {len(starts):,} held-out ticks of the "
        f"{'runs' if runs else 'logs'}, its error {TICKS_AHEAD} ticks ahead is {ratio:.2f} times "
        "the old one's."
    )
