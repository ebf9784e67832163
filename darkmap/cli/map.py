"""`darkmap map`: runs a model, and prints what `darknet detector map` prints."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial

from darkmap.checking.darknet_report import format_darknet_report
from darkmap.cli import options, results
from darkmap.errors import DarkmapError
from darkmap.evaluation import text
from darkmap.models.darknet.model import DarknetModel
from darkmap.result import Result
from darkmap.sources.model import ModelSource

EXAMPLE = """darkmap map obj.data yolo.cfg yolo.weights -iou_thresh 0.75 --json result.json
  darkmap map data.yaml yolo11n.onnx --protocol ultralytics"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_source_arguments(parser, "MODEL", "CFG WEIGHTS, or an .onnx file")
    options.add_scoring_options(parser, offer_all=True)
    options.add_model_options(parser)
    results.add_arguments(parser, formats=("darknet", "table", "markdown"))
    parser.add_argument(
        "--save-detections",
        metavar="PATH",
        help="write COCO results to NAME.json and their ground truth to NAME.truth.json, "
        "or VOC results to a directory",
    )


def run(arguments: Namespace) -> int:
    command = results.EvaluationCommand(arguments, "model")
    darknet_model = _select_darknet_layout(command, arguments.format)
    save_detections = None
    if arguments.save_detections is not None:
        from darkmap.evaluation.saving import plan_detection_files, write_detection_files

        plan, path = command.output.plan, arguments.save_detections
        plan_detection_files(plan, path, command.inputs.dataset.truth)
        save_detections = partial(write_detection_files, plan, path)
    scored = command.evaluate()
    return command.write_results(
        scored,
        partial(_format_darknet_layout, darknet_model) if darknet_model else text.format_results,
        save_detections and partial(save_detections, scored[0]),
    )


def _select_darknet_layout(
    command: results.EvaluationCommand, output_format: str | None
) -> DarknetModel | None:
    """Return the model if its result is to be printed in Darknet's layout, and otherwise None."""
    if output_format not in (None, "darknet"):
        return None
    source, protocols = command.inputs.sources[0], command.protocols
    model = source.detector.model if isinstance(source, ModelSource) else None
    has_darknet_counts = protocols[0].darknet_counts and not protocols[0].class_thresholds
    if isinstance(model, DarknetModel) and has_darknet_counts and len(protocols) == 1:
        return model
    if output_format == "darknet":
        raise DarkmapError(
            "--format darknet needs Darknet weights and the darknet protocol, without "
            "--max-detections or --thresholds; use --format table",
            kind="conflicting_options",
        )
    return None


def _format_darknet_layout(model: DarknetModel, scored: Sequence[Result]) -> list[str]:
    # Only AlexeyAB's layout has counts that depend on the order of the detections.
    has_ordered_counts = model.fork.name == "alexeyab"
    return [
        format_darknet_report(scored[0], model.network, model.fork.name),
        *text.format_summary_lines(scored[0], follows_darknet_counts=has_ordered_counts),
    ]
