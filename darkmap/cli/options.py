"""The arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import PurePath

from darkmap.cli.darknet_flags import DARKNET_FLAGS
from darkmap.cli.parser import add_options
from darkmap.evaluation.thresholds import ThresholdOptions
from darkmap.formats.options import DetectionOptions, InputOptions
from darkmap.inference.options import HardwareOptions, ModelOptions
from darkmap.scoring import PROTOCOLS
from darkmap.scoring.options import ScoringOptions

DATA_HELP = "the dataset: a .data file, data.yaml, COCO JSON, a directory of labels, or an export"
SOURCE_HELP = "CFG WEIGHTS, an .onnx file, or saved detections"

# Each role is also the usual suffix of the file that has it.
_HELP_BY_ROLE = {
    "data": DATA_HELP,
    "cfg": "the network's .cfg file",
    "weights": "the .weights file to score",
}


def add_source_arguments(
    parser: ArgumentParser, metavar: str = "SOURCE", help_text: str = SOURCE_HELP, nargs: str = "+"
) -> None:
    """Add the positional arguments DATA and SOURCE..., which `get_source_arguments` reads."""
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("sources", metavar=metavar, nargs=nargs, help=help_text)


def get_source_arguments(arguments: Namespace) -> tuple[str, list[str]]:
    """Return the dataset and the source arguments. The files of one model may be in any order."""
    paths = [arguments.data, *arguments.sources]
    if len(paths) == len(_HELP_BY_ROLE) and "cfg" in map(_get_role, paths):
        paths = sort_by_role(paths, list(_HELP_BY_ROLE))
    elif list(map(_get_role, paths)) == ["cfg", "data"]:  # `audit` takes a .cfg without weights
        paths.reverse()
    return paths[0], paths[1:]


def add_model_arguments(parser: ArgumentParser, *roles: str) -> None:
    """Add one positional argument for each of `roles`, which `get_model_paths` reads."""
    for role in roles:
        parser.add_argument(role, metavar=role.upper(), help=_HELP_BY_ROLE[role])


def get_model_paths(arguments: Namespace, *roles: str) -> list[str]:
    """Return the positional arguments named `roles`, in that order whatever order they came in."""
    return sort_by_role([getattr(arguments, role) for role in roles], roles)


def sort_by_role(paths: Sequence[str], roles: Sequence[str]) -> list[str]:
    """Order `paths` as `roles` by their suffixes, as hank-ai's Darknet does.

    One path may have another suffix, and takes the remaining role. If the suffixes are ambiguous,
    the order is unchanged.
    """
    paths_by_role = {_get_role(path): path for path in paths}
    identified = {
        role: path
        for role, path in paths_by_role.items()
        if role in roles and role in _HELP_BY_ROLE
    }
    other_paths = [path for path in paths if path not in identified.values()]
    if len(paths_by_role) < len(paths) or len(other_paths) > 1:
        return list(paths)
    return [identified[role] if role in identified else other_paths[0] for role in roles]


def _get_role(path: str) -> str:
    return PurePath(path).suffix.lower()[1:]


def add_scoring_options(parser: ArgumentParser, *, offer_all: bool = False) -> None:
    """Add the scoring options. With `offer_all`, `--protocol all` is accepted."""
    choices = [*PROTOCOLS, "all"] if offer_all else [*PROTOCOLS]
    section = add_options(parser, "scoring", ScoringOptions)
    section.add_argument("--protocol", choices=choices, help="the scoring rules")


def add_threshold_options(parser: ArgumentParser) -> None:
    add_options(parser, "per-class thresholds", ThresholdOptions)


def add_dataset_options(parser: ArgumentParser) -> None:
    add_options(parser, "dataset and classes", InputOptions)


def add_detection_options(parser: ArgumentParser) -> None:
    add_options(parser, "saved detections", DetectionOptions)


def add_model_options(parser: ArgumentParser) -> None:
    """Add the dataset, model and hardware options, and accept Darknet's unused flags."""
    add_dataset_options(parser)
    add_options(parser, "model", ModelOptions)
    parser.set_defaults(ignored_flags=DARKNET_FLAGS)
    section = add_options(parser, "hardware", HardwareOptions)
    section.add_argument(
        "-i", dest="device", type=parse_gpu_index, metavar="N", help="the same as --device cuda:N"
    )
    section.add_argument(
        "-nogpu", dest="device", nargs=0, const="cpu", help="the same as --device cpu"
    )


def add_group_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        metavar="folder|FILE.csv",
        help="add a table of groups: by the images' directories, or by a CSV of image and group",
    )


def parse_gpu_index(text: str) -> str:
    """Return the device for Darknet's `-i`, in which a negative index selects the CPU."""
    return f"cuda:{int(text)}" if int(text) >= 0 else "cpu"
