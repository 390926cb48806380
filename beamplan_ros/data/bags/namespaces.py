"""The bag's name for each topic of a mapping, as a node in the robot's namespace would hear it."""

from beamplan_ros.data.errors import MissingTopicError
from beamplan_ros.names import listed, suggest


def resolve_topics(recorded: list[str], needed: list[str], optional: list[str]) -> dict[str, str]:
    """Return the recorded name of each topic that has one.

    All relative names are in one namespace, or one robot's states could meet another's commands.
    """
    found = {topic: _by_namespace(recorded, topic) for topic in (*needed, *optional)}
    for topic in needed:
        if not found[topic]:
            raise MissingTopicError(
                f"It has no messages on '{topic}'. {suggest(topic, recorded)} Name its topics with "
                "--config; without that, `beamplan inspect` prints a first mapping to edit."
            )
    relative = [topic for topic in found if found[topic] and not topic.startswith("/")]
    deciding = [topic for topic in relative if topic in needed] or relative
    shared = sorted(set.intersection(*({*found[it]} for it in deciding))) if deciding else ["/"]
    if len(shared) > 1:
        raise MissingTopicError(
            f"It has {listed(deciding)} in more than one namespace: {listed(shared)}. Give the "
            f"topics their full names, such as '{found[deciding[0]][shared[-1]]}'."
        )
    if not shared:
        names = listed(name for topic in deciding for name in found[topic].values())
        raise MissingTopicError(
            f"No one namespace has all of {listed(deciding)}. It has {names}. Give the topics "
            "their full names."
        )
    names_of = {it: found[it].get(shared[0] if it in relative else "/") for it in found}
    return {topic: name for topic, name in names_of.items() if name}


def _by_namespace(recorded: list[str], topic: str) -> dict[str, str]:
    """The recorded names that the topic could have, by the namespace that gives it each."""
    if not topic or topic.startswith("/"):
        return {"/": topic} if topic in recorded else {}
    matches = (name for name in recorded if f"/{name}".endswith(f"/{topic}"))
    return {name.removesuffix(topic).rstrip("/") or "/": name for name in matches}
