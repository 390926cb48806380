"""The arguments that set the search, shared by the commands that run one."""

from argparse import ArgumentParser, Namespace

from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.settings import OBJECTIVES, PRECISIONS, SearchSettings


def add_search_arguments(parser: ArgumentParser, objective: str) -> None:
    search = parser.add_argument_group("the search")
    default = "default: %(default)s"
    search.add_argument(
        "--objective", choices=OBJECTIVES, default=objective, help=f"default: {objective}"
    )
    search.add_argument("--beam-width", type=int, default=256, metavar="B", help=default)
    search.add_argument("--horizon", type=int, default=10, metavar="H", help=default)
    search.add_argument("--context-size", type=int, metavar="C", help="default: the model's")
    chosen = "for goal and cost (default: chosen from the logs)"
    search.add_argument("--stride", type=int, metavar="TICKS", help=chosen)
    search.add_argument("--smoothness", type=float, metavar="S", help=chosen)
    search.add_argument("--caution", type=float, metavar="A", help="for reward (default: trained)")
    search.add_argument("--cost", metavar="EXPR", help="what the objective cost minimises")
    search.add_argument(
        "--constraint", action="append", default=[], metavar="EXPR", help="may be given again"
    )
    search.add_argument("--precision", choices=PRECISIONS, default="fp32", help=default)
    search.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")


def search_settings(arguments: Namespace, info: ModelInfo, **instead: str) -> SearchSettings:
    arguments = Namespace(**vars(arguments) | instead)
    context_size = info.context_size if arguments.context_size is None else arguments.context_size
    settings = SearchSettings(
        arguments.beam_width,
        arguments.horizon,
        arguments.objective,
        context_size,
        arguments.precision,
        arguments.stride,
        arguments.smoothness,
        cost=arguments.cost,
        constraints=arguments.constraint,
        caution=arguments.caution,
    )
    settings.check_against(info)
    return settings
