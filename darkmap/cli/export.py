"""`darkmap export`: write a Darknet model as an ONNX file."""

from argparse import ArgumentParser, Namespace

from darkmap.cli import options, output
from darkmap.cli.parser import add_options
from darkmap.errors import DarkmapError, get_logger
from darkmap.exporting import ExportOptions, export
from darkmap.exporting.exporter import ONNX_EXPORT, FileOptions
from darkmap.exporting.verification import VerificationOptions
from darkmap.options import select_options

log = get_logger(__name__)

EXAMPLE = "darkmap export yolo.cfg yolo.weights yolo.onnx --names obj.names --verify obj.data"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("cfg", metavar="CFG", help="the network's .cfg file")
    parser.add_argument("weights", metavar="WEIGHTS", help="the .weights file to export")
    parser.add_argument("output", metavar="OUTPUT", help="the .onnx file to write")
    add_options(parser, "exported file", FileOptions)
    section = add_options(parser, "verification", VerificationOptions)
    section.add_argument(
        "--verify", metavar="DATA", help="write the file only if it keeps the mAP on this dataset"
    )
    parser.set_defaults(verify=None)
    output.add_arguments(parser, report=False)


def run(arguments: Namespace) -> int:
    cfg, weights = options.get_model_paths(arguments, "cfg", "weights")
    export_options = select_options(vars(arguments), ExportOptions)
    input_paths = [cfg, weights, arguments.verify, export_options.get("names")]
    command_output = output.CommandOutput(arguments, filter(None, input_paths))
    command_output.plan.add_file(arguments.output, ONNX_EXPORT)
    try:
        result = export(cfg, weights, arguments.output, verify=arguments.verify, **export_options)
    except DarkmapError as error:
        if error.kind != "export_mismatch":
            raise
        log.error(str(error))
        return 1
    command_output.write([str(result)], result.to_dict)
    return 0
