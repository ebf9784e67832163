import errno
import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from support.checkpoints import make_weights, read_best_weights, read_history, save_checkpoint

from darkmap import DarkmapError

pytestmark = pytest.mark.inference

OUTPUT_DIRECTORY = Path("backup/darkmap")
HISTORY_PATH = OUTPUT_DIRECTORY / "history.jsonl"


def patch_writes(monkeypatch, action):
    def call_with_action(original_function, *arguments):
        action()
        original_function(*arguments)
        action()

    monkeypatch.setattr(os, "fsync", partial(call_with_action, os.fsync))
    monkeypatch.setattr(os, "replace", partial(call_with_action, os.replace))


def test_kill_at_any_write_loses_no_data(score_once, monkeypatch):
    """A copy of the directory at each write is what a kill at that point would leave."""
    contents = {100: 0.4, 200: 0.2, 300: 0.0}
    snapshots = []
    # Windows cannot read a locked file.
    copy = partial(shutil.copytree, OUTPUT_DIRECTORY, ignore=shutil.ignore_patterns(".lock"))
    with monkeypatch.context() as patch:
        patch_writes(patch, lambda: snapshots.append(copy(Path("killed", str(len(snapshots))))))
        for iteration, noise in contents.items():
            save_checkpoint("last", iteration, noise)
            score_once()
    assert len(snapshots) >= 8 * len(contents)
    save_checkpoint("last", 400, 0.6)
    contents[400] = 0.6

    for out in snapshots:
        recorded_rows = read_history(out) if Path(out, "history.jsonl").exists() else []
        if Path(out, "best.weights").exists():
            assert read_best_weights(out) in [
                make_weights(*content) for content in contents.items()
            ]
        assert score_once(out=out) == [400]
        assert read_history(out)[:-1] == recorded_rows
        best = recorded_rows[-1]["iteration"] if recorded_rows else 400
        assert read_best_weights(out) == make_weights(best, contents[best])
        assert {path.name for path in out.iterdir()} <= {
            ".draws",
            ".lock",
            "best.weights",
            "history.jsonl",
        }


@pytest.mark.parametrize("writes_before_full", [0, 1])
def test_full_disk_loses_no_data(score_once, monkeypatch, writes_before_full):
    save_checkpoint(100, noise=0.4)
    score_once()
    save_checkpoint(200)
    remaining_writes = [None] * writes_before_full

    def fsync(_):
        if not remaining_writes:
            raise OSError(errno.ENOSPC, "No space left on device")
        remaining_writes.pop()

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(DarkmapError, match="No space left"):
            score_once()
    assert read_best_weights() == make_weights(100, 0.4)
    score_once()
    assert [row["iteration"] for row in read_history()] == [100, 200]
    assert read_best_weights() == make_weights(200)


@pytest.mark.parametrize(
    ("removed_bytes", "expected_iterations"), [(1, []), (2, [100]), (300, [100])]
)
def test_truncated_last_row_is_scored_again(score_once, removed_bytes, expected_iterations):
    save_checkpoint(100, noise=0.4), save_checkpoint(200)
    score_once()
    original_data = HISTORY_PATH.read_bytes()
    HISTORY_PATH.write_bytes(original_data[:-removed_bytes])
    assert score_once() == expected_iterations
    assert HISTORY_PATH.read_bytes() == original_data


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r"), ("utf-16", "\r\n\r\n")])
def test_history_saved_by_an_editor_is_continued(score_once, encoding, line_end):
    save_checkpoint(100)
    score_once()
    HISTORY_PATH.write_bytes(HISTORY_PATH.read_text().replace("\n", line_end).encode(encoding))
    edited_text = HISTORY_PATH.read_text(encoding)
    save_checkpoint(200)
    assert score_once() == [200]
    old_row, new_row = map(json.loads, filter(None, HISTORY_PATH.read_text("utf-8").splitlines()))
    assert (old_row, new_row["iteration"]) == (json.loads(edited_text), 200)
    assert score_once() == []


@pytest.mark.parametrize(
    ("line", "expected_kind"),
    [('{"format": 2}', "unsupported_format"), ('{"map', "invalid_file"), ("[]", "invalid_file")],
)
def test_invalid_row_raises_an_error_and_is_preserved(score_once, line, expected_kind):
    save_checkpoint(100)
    score_once()
    HISTORY_PATH.write_text(text := f"{line}\n{HISTORY_PATH.read_text()}")
    with pytest.raises(DarkmapError) as exc_info:
        score_once()
    error = exc_info.value
    assert (error.kind, Path(error.file), error.line) == (expected_kind, HISTORY_PATH, 1)
    assert HISTORY_PATH.read_text() == text


@pytest.mark.parametrize(
    ("path", "old", "new", "is_comparable"),
    [
        ("cfg/shapes.cfg", "learning_rate=0.004", "learning_rate = 0.001 # resumed", True),
        ("cfg/shapes.cfg", "width=128", "width=160", False),
        ("cfg/shapes/001.txt", "\n", "\n0 0.5 0.5 0.1 0.1\n", False),
        ("cfg/shapes.txt", "001.jpg", "030.jpg", False),
    ],
)
def test_changes_that_make_rows_incomparable(score_once, path, old, new, is_comparable):
    save_checkpoint(100)
    score_once()
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))
    assert score_once() == ([] if is_comparable else [100])


def test_other_settings_are_ranked_separately_and_keep_their_best(create_watcher, score_once):
    save_checkpoint("last", 100)
    score_once()
    save_checkpoint("last", 200, 0.4)
    strict_watcher = create_watcher(once=True, iou_thresh=0.75)
    assert list(strict_watcher.follow()) == strict_watcher.ranking
    assert read_best_weights() == make_weights(200, 0.4)
    assert [path.read_bytes() for path in OUTPUT_DIRECTORY.glob("best-*.weights")] == [
        make_weights(100)
    ]

    assert score_once() == [200]
    assert read_best_weights() == make_weights(100)
    assert len(read_history()) == 3
    assert make_weights(200, 0.4) in [
        path.read_bytes() for path in OUTPUT_DIRECTORY.glob("best-*.weights")
    ]


def test_deleted_best_weights_are_restored_from_remaining_files(score_once, caplog):
    save_checkpoint(100, noise=0.4), save_checkpoint("last", 200)
    score_once()
    (OUTPUT_DIRECTORY / "best.weights").unlink()
    save_checkpoint("last", 300, 0.6)
    score_once()
    assert "of iteration 200, no longer exist" in caplog.text
    assert read_best_weights() == make_weights(100, 0.4)
    save_checkpoint("best", 200)
    assert score_once() == []
    assert read_best_weights() == make_weights(200)


def test_locked_best_weights_are_replaced_at_the_next_start(score_once, monkeypatch):
    save_checkpoint("last", 100, 0.4)
    score_once()
    save_checkpoint("last", 200)

    def replace(source, target, original_function=os.replace):
        if Path(target).name == "best.weights":
            raise PermissionError
        original_function(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        assert score_once() == [200]
    save_checkpoint("last", 300, 0.4)
    score_once()
    assert read_best_weights() == make_weights(200)


def test_second_watcher_is_rejected_until_the_first_exits(create_watcher, score_once):
    save_checkpoint(100), save_checkpoint(200)
    first = create_watcher().follow()
    next(first)
    with pytest.raises(DarkmapError, match="another darkmap watch"):
        score_once()
    first.close()
    assert score_once() == [100]


def test_darknet_chart_is_not_overwritten(create_watcher):
    Path("chart.png").write_bytes(b"loss")
    with pytest.raises(DarkmapError) as exc_info:
        create_watcher(out=".")
    assert (exc_info.value.kind, exc_info.value.file) == ("output_conflict", "chart.png")


def test_tensorboard_receives_the_whole_history(score_once):
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    save_checkpoint(100, noise=0.4)
    score_once()
    save_checkpoint(200)
    score_once(tensorboard="board")
    [file] = Path("board").iterdir()
    data, points = file.read_bytes(), {}
    while data:
        size = int.from_bytes(data[:8], "little")
        event, data = event_pb2.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        points.update((event.step, v.simple_value) for v in event.summary.value if v.tag == "map")
    assert points == pytest.approx({row["iteration"]: row["map"] for row in read_history()})


def test_edited_last_row_is_not_dropped_as_truncated(score_once):
    save_checkpoint(100)
    score_once()
    HISTORY_PATH.write_text(text := HISTORY_PATH.read_text().replace("}\n", ",}\n"))
    with pytest.raises(DarkmapError) as exc_info:
        score_once()
    assert (exc_info.value.kind, HISTORY_PATH.read_text()) == ("invalid_file", text)
