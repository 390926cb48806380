"""The order and the spelling of a run's signals, which a spreadsheet may have changed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.options import ReadOptions, SignalNames
from beamplan_ros.data.tables.header import plain
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Expression


def expected_signals(options: ReadOptions, run: Logs) -> Iterator[SignalNames]:
    """Yield the names that the model, the flags and the mapping give."""
    formulas = options.mapping.formulas
    if options.model_signals:
        yield options.model_signals
    yield list(map(_as_a_model_has_it, options.columns.state)), list(options.columns.action)
    yield formulas.state_names(len(run.state_names)), formulas.action_names(len(run.action_names))


def match_signals(run: Logs, standards: Iterable[SignalNames]) -> Logs | None:
    """Return the run with its signals as in the first standard that has the same ones."""
    for state_names, action_names in standards:
        states = _places(state_names, run.state_names)
        actions = _places(action_names, run.action_names)
        if states and actions:
            episodes = [
                replace(it, states=it.states.take(states, 1), actions=it.actions.take(actions, 1))
                for it in run.episodes
            ]
            return replace(
                run, episodes=episodes, state_names=state_names, action_names=action_names
            )
    return None


def _places(wanted: list[str], names: list[str]) -> list[int]:
    """Return where each wanted name is, or nothing unless both lists name the same signals."""
    for spell in (str, plain):
        ours, theirs = [*map(spell, names)], [*map(spell, wanted)]
        if sorted(ours) == sorted(theirs) and len({*ours}) == len(ours):
            return [ours.index(name) for name in theirs]
    return []


def _as_a_model_has_it(text: str) -> str:
    try:
        return Expression(text).text
    except InputError:  # A column's name, such as `pose.x`.
        return text
