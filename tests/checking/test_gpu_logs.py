"""The tolerances for reduced precision apply only if the log's banner shows it."""

import io
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.inference

DARKNET_LOG = (Path(__file__).parent.parent / "data/shapes-darknet.txt").read_text()
# One detection has crossed a threshold, and moved one class.
ROUNDED_LOG = (
    DARKNET_LOG.replace("94.18", "93.58").replace("0.883304", "0.881304").replace("716", "719")
)
CUDNN_BANNER = " CUDA-version: 12020 (12020), cuDNN: 8.9.6, GPU count: 1\n"


def format_gpu_banner(capability, cudnn_half=0, build=CUDNN_BANNER):
    return (
        f"{build} 0 : compute_capability = {capability}, cudnn_half = {cudnn_half}, GPU: NVIDIA\n"
    )


@pytest.fixture
def run_check(cli, shapes, monkeypatch):
    def run(text, *arguments):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return cli("check", *shapes, "-", *arguments)

    return run


@pytest.mark.parametrize(
    ("banner", "precision"),
    [
        (format_gpu_banner(800), "TF32"),
        (format_gpu_banner(1200), "TF32"),
        (format_gpu_banner(750, 1), "CUDNN_HALF"),
    ],
    ids=["ampere", "blackwell", "turing"],
)
def test_reduced_precision_is_reported_with_an_exact_command(run_check, banner, precision):
    status, out, *_ = run_check(banner + ROUNDED_LOG)
    assert (status, "<--" in out) == (0, False)
    assert f"agree within {precision}'s rounding" in out
    assert "NVIDIA_TF32_OVERRIDE=0 darknet detector map cfg/shapes.data cfg/shapes.cfg" in out
    assert run_check(banner + DARKNET_LOG).out.endswith("Darknet and darkmap agree.\n")


@pytest.mark.parametrize(
    "banner",
    [
        format_gpu_banner(750),
        format_gpu_banner(610, build=" CUDNN_HALF=1\n" + CUDNN_BANNER),
        format_gpu_banner(860, build=" CUDA-version: 12020 (12020), GPU count: 1\n"),
        format_gpu_banner(860, build=CUDNN_BANNER.replace("8.9.6", "7.6.5")),
        "$ NVIDIA_TF32_OVERRIDE=0 darknet detector map a b c\n" + format_gpu_banner(860),
        format_gpu_banner(860) + " GPU isn't used\n",
    ],
    ids=["turing", "half unused", "no cuDNN", "old cuDNN", "switched off", "then the CPU"],
)
def test_single_precision_uses_the_exact_tolerances(run_check, banner):
    assert run_check(banner + ROUNDED_LOG).status == 1


def test_half_precision_requires_a_supported_layer(run_check, monkeypatch):
    monkeypatch.setattr("darkmap.checking.gpu._HALF_CHANNEL_MULTIPLE", 1000)
    assert run_check(format_gpu_banner(750, 1) + ROUNDED_LOG).status == 1


def test_reduced_precision_is_only_suggested_without_a_banner(run_check):
    status, out, *_ = run_check(ROUNDED_LOG)
    assert (status, "possibly a GPU's rounding" in out) == (1, True)


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (DARKNET_LOG.replace("0.883304", "0.884304"), "inconsistent log"),
        (DARKNET_LOG.replace("85.50", "85.60"), "inconsistent log"),
        (DARKNET_LOG.replace("TP = 169", "TP = 171"), "inconsistent log"),
        (
            DARKNET_LOG.replace("94.18", "91.18").replace("0.883304", "0.873304"),
            "exceeds its rounding",
        ),
        (DARKNET_LOG.replace("94.18", "99.18").replace("85.50", "80.50"), "exceeds its rounding"),
        (ROUNDED_LOG.replace("719", "740"), "exceeds its rounding"),
        (ROUNDED_LOG.replace("= 197", "= 196"), "different ground truth"),
        (" seen 64, trained: 64 K-images\n" + ROUNDED_LOG, "different weights"),
        ("Cannot load image a.jpg\n" + ROUNDED_LOG, "unreadable images"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("half", [0, 1])
def test_reduced_precision_does_not_explain_other_causes(run_check, text, expected_text, half):
    status, out, *_ = run_check(format_gpu_banner(900, half) + text)
    assert (status, expected_text in out) == (1, True)


def test_reduced_precision_does_not_explain_letterboxing(cli, run_check, shapes):
    cfg = Path(shapes[1])
    cfg.write_text(cfg.read_text().replace("height=96", "height=128"))
    assert run_check(format_gpu_banner(900) + cli("map", *shapes, "-letter_box").out).status == 1


def test_matching_report_is_found_under_reduced_precision(run_check):
    assert (
        "pass --nth 1"
        in run_check(format_gpu_banner(890) + ROUNDED_LOG + DARKNET_LOG.replace("716", "900")).out
    )


def test_head_ignored_by_the_fork_is_diagnosed(cli, run_check, shapes):
    cfg = Path(shapes[1])
    prefix, _, _ = cfg.read_text().rpartition("[yolo]")
    log_text = cli("map", *shapes, "--fork", "hank").out
    cfg.write_text(f"{prefix}[region]\nclasses=3\nnum=2\nsoftmax=1\nanchors=1,1,2,2\n")
    status, out, *_ = run_check(re.sub(r"detections_count=\d+", "detections_count=0", log_text))
    assert (status, "takes no detections from [region]" in out) == (1, True)


def test_binary_or_oversized_pipe_is_rejected(run_check, monkeypatch):
    assert "standard input: it is binary data" in run_check("ftypisom\0\0").err
    monkeypatch.setattr("darkmap.files.MAX_PIPE_BYTES", 1 << 20)
    assert "limit of 1 MB for a pipe" in run_check("y\n" * (1 << 20)).err
