import io
import json
from pathlib import Path

import pytest

import darkmap

pytestmark = pytest.mark.inference

DARKNET_LOG = (Path(__file__).parent.parent / "data/shapes-darknet.txt").read_text()
# A consistent log whose metrics differ from the example's.
DIFFERENT_LOG = DARKNET_LOG.replace("94.18", "91.18").replace("0.883304", "0.873304")
CPU_BANNER = " GPU isn't used \n OpenCV version: 4.6.0\n"
AVX_BANNER = " GPU isn't used \n Used AVX \n Used FMA & AVX2 \n"
HALF_BANNER = (
    " CUDA-version: 11080 (12020), CUDNN_HALF=1\n 0 : compute_capability = 610, cudnn_half = "
)
NO_CAUSE = "no known cause applies"


@pytest.fixture
def run_check(cli, shapes):
    def run(text, *arguments):
        Path("darknet.log").write_text(text)
        return cli("check", *shapes, "darknet.log", *arguments)

    return run


def edit_cfg(old_text, new):
    cfg = Path("cfg/shapes.cfg")
    cfg.write_text(cfg.read_text().replace(old_text, new, 1))


def test_utf16_pipe_from_powershell(cli, shapes, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(DARKNET_LOG.encode("utf-16"))))
    status, out, *_ = cli("check", *shapes, "-")
    assert status == 0
    assert ["mAP", "88.3304%", "88.3304%"] in [line.split() for line in out.splitlines()]


def test_edited_ap_is_reported(run_check):
    status, out, *_ = run_check(DARKNET_LOG.replace("85.50", "85.60"))
    assert status == 1
    assert [line.split()[1] for line in out.splitlines() if "<--" in line] == ["square"]
    assert "inconsistent log" in out


def test_tolerance_option(run_check):
    assert run_check(DIFFERENT_LOG, "--tolerance", 0.011).status == 0
    assert run_check(DIFFERENT_LOG, "--tolerance", 0.009).status == 1


def test_last_report_is_the_default(run_check):
    assert run_check(DIFFERENT_LOG + DARKNET_LOG).status == 0
    assert "pass --nth 1" in run_check(DARKNET_LOG + DIFFERENT_LOG).out
    assert run_check(DARKNET_LOG + DIFFERENT_LOG, "--nth", 1).status == 0


@pytest.mark.parametrize("fork", ["alexeyab", "hank"])
def test_settings_are_read_from_the_log(cli, run_check, shapes, fork):
    settings = ("-iou_thresh", 0.75, "-thresh", 0.5, "-points", 11)
    status, out, *_ = run_check(cli("map", *shapes, "--fork", fork, *settings).out)
    assert status == 0
    assert f"{fork} fork: -iou_thresh 0.75 -thresh 0.5 -points 11" in out


def test_rounded_threshold_is_diagnosed(cli, run_check, shapes):
    log_text = cli("map", *shapes, "-thresh", 0.014).out
    assert "a rounded threshold" in run_check(log_text).out
    assert run_check(log_text, "-thresh", 0.014).status == 0


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (CPU_BANNER + DIFFERENT_LOG, NO_CAUSE),
        (AVX_BANNER + DIFFERENT_LOG, NO_CAUSE),
        (DIFFERENT_LOG.replace("= 197", "= 190"), "different ground truth"),
        (
            "Can't open label file. (x): a.txt\n" + DIFFERENT_LOG.replace("= 197", "= 190"),
            "file: a.txt",
        ),
        ("Cannot load image a.jpg\n" + DIFFERENT_LOG, "unreadable images"),
        (" OpenCV isn't used - data augmentation will be slow\n" + DIFFERENT_LOG, "without OpenCV"),
        (HALF_BANNER + "1\n" + DIFFERENT_LOG, "half precision"),
        (HALF_BANNER + "0\n" + DIFFERENT_LOG, NO_CAUSE),
        ("$ darknet detector map a b c -letter_box\n" + DIFFERENT_LOG, "-letter_box"),
        (" seen 64, trained: 64 K-images\n" + DIFFERENT_LOG, "different weights"),
        (" seen 64, trained: 80 K-images\n" + DIFFERENT_LOG, NO_CAUSE),
        ("Loading weights from C:\\a\\shapes.weights...\n" + DIFFERENT_LOG, NO_CAUSE),
        ("Loading weights from a/shapes_best.weights...\n" + DIFFERENT_LOG, "different weights"),
        (
            "   0 conv  8  3 x 3/ 2  160 x  96 x   3 ->  80 x 48 x 8\n" + DIFFERENT_LOG,
            "was 160x96x3",
        ),
        ("   0 conv  8  3 x 3/ 2  128 x  96 x   3 ->  64 x 48 x 8\n" + DIFFERENT_LOG, NO_CAUSE),
        (
            DARKNET_LOG.replace("169, FP = 59", "166, FP = 62").replace(
                "51, FP = 15", "48, FP = 18"
            ),
            "sort",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_likely_causes(run_check, text, expected_text):
    status, out, *_ = run_check(text)
    assert status == 1
    assert expected_text in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("banner", "is_diagnosed"),
    [
        (AVX_BANNER, True),
        ("Darknet V5\nAVX detected.\n", True),
        ("", True),
        (CPU_BANNER, False),
        (" GPU isn't used \n Not used AVX \n", False),
        (AVX_BANNER[16:] + HALF_BANNER + "0\n", False),
    ],
)
def test_avx_pooling_is_diagnosed_only_for_an_avx_build(run_check, banner, is_diagnosed):
    edit_cfg("size=2\nstride=2", "size=3\nstride=1")
    assert ("AVX pooling" in run_check(banner + DARKNET_LOG).out) is is_diagnosed


def test_letter_box_flag_is_diagnosed(cli, run_check, shapes):
    edit_cfg("height=96", "height=128")
    assert "Darknet ignores the flag" in run_check(cli("map", *shapes).out, "-letter_box").out


def test_relu6_on_the_cpu_is_diagnosed(run_check):
    edit_cfg("leaky", "relu6")
    assert "relu6" in run_check(CPU_BANNER + DARKNET_LOG).out


@pytest.mark.parametrize(
    ("text", "arguments", "expected_kind", "expected_file"),
    [
        ("Segmentation fault", [], "missing_report", "darknet.log"),
        (DARKNET_LOG[:300], [], "incomplete_report", "darknet.log"),
        (DARKNET_LOG.replace("class_id = 2", ""), [], "class_count_mismatch", "darknet.log"),
        (DARKNET_LOG, ["--nth", 2], "invalid_option", None),
        (DARKNET_LOG, ["--nth", 0], "invalid_option", None),
    ],
    ids=["no report", "truncated", "another model", "nth too large", "nth too small"],
)
def test_invalid_input_is_rejected(run_check, text, arguments, expected_kind, expected_file):
    run = run_check(text, *arguments)
    assert (run.status, run.error.kind, run.error.file) == (2, expected_kind, expected_file)


def test_log_text_is_not_read_as_a_path(shapes):
    with pytest.raises(darkmap.DarkmapError, match=r"^log must be a path .*io\.StringIO\(text\)$"):
        darkmap.check(*shapes, DARKNET_LOG)


def test_python_function_matches_the_command(run_check, shapes):
    check = darkmap.check(*shapes, io.StringIO(CPU_BANNER + DIFFERENT_LOG))
    assert f"{check}\n" == run_check(CPU_BANNER + DIFFERENT_LOG).out
    assert (check.agrees, check.causes, check.reduced_precision) == (False, [], None)
    differences = {metric.name: metric.delta for metric in check.differences}
    assert differences == pytest.approx({"circle": 0.03, "mAP": 0.01}, abs=1e-4)
    assert darkmap.check(*shapes, Path("darknet.log"), tolerance=0.011).agrees


@pytest.mark.parametrize("options", [{"thresh": "high"}, {"tolerance": "1%"}, {"nth": 1.5}])
def test_python_function_rejects_an_invalid_option(shapes, options):
    with pytest.raises(darkmap.DarkmapError) as exc_info:
        darkmap.check(*shapes, io.StringIO(DARKNET_LOG), **options)
    assert next(iter(options)) in str(exc_info.value)


def test_log_with_eighty_classes(cli, corpus, tmp_path, monkeypatch):
    cases = json.loads((corpus / "expected/cases.json").read_text())
    [case] = [case for case in cases if case["name"] == "fastest-coco"]
    log_text = (corpus / "expected/fastest-coco.txt").read_text()
    (tmp_path / "log").write_text(log_text.replace("drier, ap = 0.00", "drier, ap = 0.10"))
    monkeypatch.chdir(corpus / case["folder"])
    status, out, *_ = cli("check", *case["args"], tmp_path / "log")
    assert status == 1
    assert "differ in: hair drier\n" in out
