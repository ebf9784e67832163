"""Common usage errors either work, or give an error that names the cause."""

import json
from itertools import permutations
from pathlib import Path

import pytest

import darkmap
from darkmap.cli import COMMANDS, main
from darkmap.cli.options import sort_by_role
from darkmap.cli.parser import Parser, add_options
from darkmap.inference.options import ModelOptions

DARKNET_LOG = Path(__file__).parents[1] / "data/shapes-darknet.txt"


@pytest.fixture
def box_files(shapes):
    """Write boxes in several formats next to the example."""
    files = {
        "labels/a.txt": "0 0.5 0.5 0.2 0.2\n",
        "yolo/a.txt": "0 0.5 0.5 0.2 0.2 0.9\n",
        "plain/a.txt": "cat 1 1 9 9\n",
        "detections/a.txt": "cat 0.9 1 1 9 9\n",
        "results/comp4_det_test_cat.txt": "a 0.9 1 1 9 9\n",
        "list.txt": "images/a.JPG\r\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def test_version(cli):
    assert cli("--version").out == f"darkmap {darkmap.__version__}\n"


def test_help_lists_the_commands(cli):
    run = cli("--help")
    assert run.status == 0
    assert all(f"\n  {command} " in run.out for command in COMMANDS)
    assert cli("-help") == run
    assert cli().status == 2


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["help", command])
    assert f"darkmap {command} " in capsys.readouterr().out.partition("\nexample:")[2]


def test_misspelled_command_gets_a_suggestion(cli):
    run = cli("mapp")
    assert (run.status, run.error.kind) == (2, "usage_error")
    assert run.err == "darkmap: error: unknown command 'mapp'; did you mean map?\n"


@pytest.mark.parametrize(
    ("command", "file", "hint"),
    [
        ("score cfg/shapes.data cfg/shapes.weights", "cfg/shapes.weights", "darkmap map"),
        ("score cfg/shapes.cfg yolo", "cfg/shapes.cfg", "model"),
        ("score a.data a.cfg a.weights", "a.cfg", "darkmap map"),
        ("score cfg/shapes.data yolo --images cfg", "cfg/shapes.data", "--images"),
        ("score results plain", "results", "ground truth first"),
        ("score list.txt yolo", "list.txt", "list of images"),
        ("score labels yolo --names cfg/shapes.cfg", "cfg/shapes.cfg", "--names"),
        ("score labels yolo --names cfg/shapes.data", "cfg/shapes.data", "--names"),
        ("map cfg/shapes.data cfg/shapes.cfg cfg", "cfg", "darkmap watch"),
        ("map a.data a.cfg 1.weights 2.weights", None, "2.weights"),
        ("map a.data results.json", "results.json", "darkmap score"),
        ("map a.data a.cfg", "a.cfg", "weights"),
        (
            "watch cfg/shapes.data cfg/shapes.cfg cfg/shapes.weights --normal-priority",
            "cfg/shapes.weights",
            "directory",
        ),
        ("watch a.data a.cfg backup extra", None, "extra"),
        ("watch a.data a.cfg --json w.json", None, "it is for map, score"),
        ("map a.data a.cfg a.weights --max-drop 0.1", None, "it is for compare"),
        ("compare a.data a b --max-drop 2", None, "such as 0.02; found 2"),
        ("score a.data a --fail-under 85%", None, "such as 0.85; found 85%"),
    ],
)
def test_misplaced_argument_is_named(cli, box_files, command, file, hint):
    run = cli(*command.split())
    assert (run.status, run.out, run.error.file) == (2, "", file)
    assert hint in run.err


@pytest.mark.parametrize(
    ("paths", "applies"),
    [("labels yolo", False), ("plain detections", True), ("plain results", True)],
)
def test_boxes_option_applies_only_to_plain_text(cli, box_files, paths, applies):
    run = cli("score", *paths.split(), "--boxes", "xyxy")
    assert (run.error and run.error.kind) == (None if applies else "inapplicable_option")


@pytest.mark.parametrize(
    "paths_by_role",
    [
        {"data": "a.data", "cfg": "a.CFG", "weights": "a.weights"},
        {"data": "a.data", "cfg": "a.cfg", "weights": "a.backup"},
        {"data": "a.data", "cfg": "a.cfg", "weights": "a.weights", "log": "-"},
    ],
)
def test_files_are_sorted_by_suffix(paths_by_role):
    for paths in permutations(paths_by_role.values()):
        assert sort_by_role(paths, list(paths_by_role)) == list(paths_by_role.values())


@pytest.mark.parametrize("paths", [["a.cfg", "b.cfg", "a.weights"], ["a.weights", "b", "c.txt"]])
def test_files_with_ambiguous_suffixes_keep_their_order(paths):
    assert sort_by_role(paths, ["data", "cfg", "weights"]) == paths


@pytest.mark.inference
def test_check_accepts_the_log_first(cli, shapes):
    assert cli("check", DARKNET_LOG, *shapes).status == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--tile 1.data", {"tile": True}),
        ("1.data --tile", {"tile": True}),
        ("--tile --size 608x352 1.data", {"tile": True, "size": "608x352"}),
        ("--tile 416 1.data -nms .3", {"tile": "416", "nms": 0.3}),
        ("--tile=416x320 1.data", {"tile": "416x320"}),
    ],
)
def test_optional_value_never_consumes_a_file(arguments, expected):
    parser = Parser("map", "summary", "example")
    parser.add_argument("data")
    add_options(parser, "model", ModelOptions)
    assert vars(parser.parse_arguments(arguments.split())) == {"data": "1.data", **expected}


@pytest.mark.inference
@pytest.mark.parametrize(
    ("command", "repeated", "combined"),
    [
        (
            "map",
            "--rename square=circle --rename triangle=circle",
            "--rename square=circle,triangle=circle",
        ),
        ("map", "--classes circle --classes 2", "--classes circle,2"),
        ("map", "-thresh 0.6 --size 96 --thresh 0.6 --size 96", "-thresh 0.6 --size 96"),
        ("tune", "--size 64 --nms 0.3 --size 96 --nms 0.6", "--size 64,96 --nms 0.3,0.6"),
    ],
)
def test_repeated_list_option_is_concatenated(cli, shapes, command, repeated, combined):
    def run_with_options(options):
        output = json.loads(cli(command, *shapes, *options.split(), "--json", "-").out)
        return [(s["width"], s["nms"]) for s in output["settings"]] if command == "tune" else output

    assert run_with_options(repeated) == run_with_options(combined)


@pytest.mark.parametrize(
    "arguments",
    [
        "map d c w --nms 0.3 --nms 0.6",
        "map d c w -thresh 0.3 --thresh 0.6",
        "map d c w -i 0 -nogpu",
        "score t d --json a.json --json b.json",
        "score t d --by folder --by sites.csv",
        "compare t c a b --size 256 --size 320",
        "compare t a b --names a.txt --names b.txt",
    ],
)
def test_two_values_for_one_option_are_rejected(cli, arguments):
    assert cli(*arguments.split()).error.kind == "conflicting_options"


@pytest.mark.inference
def test_every_flag_of_either_fork_is_accepted(cli, shapes):
    flags = (
        "-dontshow -noshow -verbose --show-details -colour -trace -map -clear -benchmark_layers "
        "-gpus 0,1 -mjpeg_port -1 -json_port 8070 -out result.json -hier .5 -mAP_epochs 4 -c 0 "
        "-s 2 -skip-classes=2,5-8 -log darknet.log -width 608 -IOUthresh .5 -threshold .25"
    )
    run = cli("map", *flags.split(), *shapes, "show")
    assert run.out == cli("map", *shapes).out
    assert "-out has no effect" in run.err
    assert "-verbose" not in run.err
    assert cli("map", *shapes, "-gpus").error.kind == "usage_error"
    assert cli("score", "a", "b", "-gpus", "0").error.kind == "usage_error"


@pytest.mark.inference
def test_option_value_that_matches_a_darknet_flag_is_kept(cli, shapes):
    assert cli("map", *shapes, "--json", "trace").status == 0
    assert json.loads(Path("trace").read_text())["tp"] == 170


def test_gate_on_all_protocols_names_the_one_that_it_tests(cli, box_files):
    run = cli("score", "plain", "detections", "--boxes=xyxy", "--protocol=all", "--fail-under=0.6")
    assert f"first column, the {run.out.split()[2]} protocol" in run.err
