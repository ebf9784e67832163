"""`darkmap score`: scores saved detections."""

from argparse import ArgumentParser, Namespace

from darkmap.cli import options, results

EXAMPLE = "darkmap score instances_val2017.json results.json --json result.json"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_source_arguments(
        parser,
        "DETECTIONS",
        "COCO results, Darknet's result.json, or a directory of VOC results, YOLO or plain text",
    )
    options.add_scoring_options(parser, offer_all=True)
    options.add_dataset_options(parser)
    options.add_detection_options(parser)
    results.add_arguments(parser, formats=("table", "markdown"))


def run(arguments: Namespace) -> int:
    command = results.EvaluationCommand(arguments, "detections")
    return command.write_results(command.evaluate())
