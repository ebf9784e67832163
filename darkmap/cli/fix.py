"""`darkmap fix`: apply the accepted findings of a review to a dataset."""

from argparse import ArgumentParser, Namespace

from darkmap.auditing.fixing import fix
from darkmap.auditing.fixing.result import format_fix_text
from darkmap.auditing.options import DestinationOptions, FixInputOptions, FixOptions
from darkmap.cli import options, output
from darkmap.cli.parser import add_options
from darkmap.options import select_options

EXAMPLE = "darkmap fix obj.data review.json --out fixed"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=options.DATA_HELP)
    parser.add_argument("review", metavar="REVIEW", help="the file that the audit's page saved")
    add_options(parser, "destination", DestinationOptions)
    add_options(parser, "dataset, as in the audit", FixInputOptions)
    output.add_arguments(parser, report=False)


def run(arguments: Namespace) -> int:
    outputs = output.CommandOutput(arguments, [arguments.data, arguments.review])
    result = fix(arguments.data, arguments.review, **select_options(vars(arguments), FixOptions))
    outputs.write(format_fix_text(result), result.to_dict)
    return 0
