import hashlib
import math
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from support.checkpoints import make_weights, read_best_weights, read_history, save_checkpoint

import darkmap
from darkmap import DarkmapError, Evaluator
from darkmap.errors import EngineError
from darkmap.files import read_bytes
from darkmap.images import decode_image
from darkmap.inference import loading
from darkmap.inference.engines import ENGINES
from darkmap.inference.engines.opencv import OpenCVEngine
from darkmap.training import checkpoints
from darkmap.training.watcher import StopReason

pytestmark = pytest.mark.inference


def do_nothing():
    pass


def collect_iterations(watcher):
    return [row.iteration for row in watcher.follow()]


def replace_in_file(path, old_text, new):
    Path(path).write_text(Path(path).read_text().replace(old_text, new, 1))


def test_rows_equal_separate_evaluations_and_are_newest_first(create_watcher, shapes):
    for iteration, noise in ((100, 0.4), (200, 0), (1000, 0.2)):
        save_checkpoint(iteration, noise=noise)
    Path("backup/other_300.weights").write_bytes(make_weights(300))
    Path("backup/shapes_tiny_300.weights").write_bytes(make_weights(300))
    rows = list(darkmap.watch(*shapes[:2], "backup", once=True))
    assert [row.iteration for row in rows] == [1000, 200, 100]
    for row in read_history():
        result = darkmap.evaluate(*shapes[:2], f"backup/{row['weights']}")
        assert (row["map"], row["map_50_95"]) == (result.map, result.map_50_95)
        assert [c["ap"] for c in row["classes"]] == [c.ap for c in result.classes]
        assert row["weights_sha256"] == result.run["weights_sha256"]
    assert read_best_weights() == make_weights(200)


def test_new_checkpoint_precedes_the_backlog(create_watcher):
    save_checkpoint(100), save_checkpoint(200), save_checkpoint(300)
    rows = create_watcher().follow()
    assert next(rows).iteration == 300
    save_checkpoint(400), save_checkpoint("final", 400)
    assert [row.iteration for row in rows] == [400, 200, 100]


def test_growing_file_is_scored_only_when_complete(create_watcher, trainer, caplog):
    data, path = make_weights(100), Path("backup/shapes_final.weights")
    sizes = (0, 7, 20, 5000, 5000, len(data) - 1, len(data))
    trainer.queue_actions(
        *(partial(path.write_bytes, data[:size]) for size in sizes), *[do_nothing] * 3
    )
    [row] = create_watcher().follow()
    assert row.weights_sha256 == hashlib.sha256(data).hexdigest()
    assert "not scored" not in caplog.text


def test_preallocated_file_is_scored_only_when_complete(create_watcher, trainer):
    data, path = make_weights(100), Path("backup/shapes_100.weights")
    path.write_bytes(data[:5000].ljust(len(data), b"\0"))
    os.utime(path, (path.stat().st_mtime - 1,) * 2)
    trainer.queue_actions(partial(path.write_bytes, data), do_nothing, do_nothing)
    [row] = create_watcher(once=True).follow()
    assert row.weights_sha256 == hashlib.sha256(data).hexdigest()


def test_file_rewritten_during_the_read_is_read_again(create_watcher, monkeypatch):
    save_checkpoint("last", 100, 0.4)

    def read_during_save(path, limit):
        monkeypatch.setattr(checkpoints, "read_bytes", read_bytes)
        start = path.read_bytes()[:90_000]
        return start + save_checkpoint("last", 200).read_bytes()[90_000:]

    monkeypatch.setattr(checkpoints, "read_bytes", read_during_save)
    assert collect_iterations(create_watcher(once=True)) == [200]
    assert read_best_weights() == make_weights(200)


def test_each_version_of_last_is_scored_and_the_best_is_kept(create_watcher, trainer):
    trainer.queue_actions(
        partial(save_checkpoint, "last", 100, 0.4, elapsed_seconds=0),
        partial(save_checkpoint, "last", 200, elapsed_seconds=0),  # only the header differs
        partial(save_checkpoint, "last", 300, 0.2),
        partial(save_checkpoint, "final", 300, 0.2),
    )
    watcher = create_watcher()
    assert collect_iterations(watcher) == [100, 200, 300]
    assert watcher.ending is StopReason.FINAL
    assert read_best_weights() == make_weights(200)
    assert [watcher.find_checkpoint_file(row) for row in watcher.ranking] == [
        None,
        "shapes_last.weights",
        None,
    ]
    assert collect_iterations(create_watcher()) == []
    assert read_best_weights() == make_weights(200)


def test_copies_of_a_numbered_checkpoint_add_no_rows(create_watcher):
    for suffix in ("final", "best", "last", 500):
        save_checkpoint(suffix, 500)
    assert [row.weights for row in create_watcher().follow()] == ["shapes_500.weights"]


def test_later_checkpoint_wins_a_tie(score_once):
    save_checkpoint(100), save_checkpoint(200)
    score_once()
    assert read_history()[0]["map"] == read_history()[1]["map"]
    assert read_best_weights() == make_weights(200)


def test_identical_files_are_evaluated_once(create_watcher):
    save_checkpoint(100, 7), save_checkpoint(200, 7)
    calls = []

    def evaluate(evaluator, loaded):
        calls.append(loaded.path)
        return evaluator.evaluate(loaded)

    assert [row.iteration for row in create_watcher(once=True).follow(evaluate)] == [200, 100]
    assert len(calls) == 1


def test_iteration_is_inferred_when_the_cfg_has_batch_1(score_once):
    replace_in_file("cfg/shapes.cfg", "batch=16", "batch=1")
    save_checkpoint(100), save_checkpoint("last", 150)
    assert score_once() == [150, 100]


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (make_weights(200, math.nan), "diverged"),
        (make_weights(200) + bytes(400), "more layers"),
        (make_weights(200)[:-400], "truncated"),
        (b"<html>", "web page"),
    ],
    ids=["diverged", "larger network", "smaller network", "not weights"],
)
def test_invalid_checkpoint_is_reported_once_and_skipped(
    create_watcher, caplog, content, expected_text
):
    save_checkpoint(100), save_checkpoint("final", 300)
    Path("backup/shapes_200.weights").write_bytes(content)
    os.utime("backup/shapes_200.weights", (0, 0))
    assert collect_iterations(create_watcher()) == [300, 100]
    [warning] = [record.message for record in caplog.records if "not scored" in record.message]
    assert "shapes_200.weights" in warning
    assert expected_text in warning


def test_corrupt_image_raises_an_error(score_once):
    save_checkpoint(100)
    Path("cfg/shapes/001.jpg").write_bytes(b"no image")
    with pytest.raises(DarkmapError, match=r"001\.jpg"):
        score_once()


def test_watcher_waits_for_an_unreachable_drive(create_watcher, trainer):
    save_checkpoint(100)
    rows = create_watcher(out="out").follow()
    next(rows)
    Path("backup").rename("away")
    Path("cfg/shapes").rename("cfg/away")
    trainer.queue_actions(
        lambda: (Path("away").rename("backup"), save_checkpoint("final", 200)),
        partial(Path("cfg/away").rename, "cfg/shapes"),
    )
    assert [row.iteration for row in rows] == [200]


def test_temporarily_missing_image_is_not_skipped(create_watcher, trainer):
    Path("cfg/shapes/002.jpg").write_bytes(b"no image")
    save_checkpoint(100)
    rows = create_watcher(skip_unreadable=True).follow()
    first = next(rows)
    Path("cfg/shapes/001.jpg").rename("away.jpg")
    save_checkpoint("final", 200)
    trainer.queue_actions(partial(Path("away.jpg").rename, "cfg/shapes/001.jpg"))
    assert [(row.iteration, row.tp, row.map) for row in rows] == [(200, first.tp, first.map)]


@pytest.mark.parametrize(("failure_count", "expected_iterations"), [(3, [100]), (99, [])])
def test_failed_read_is_retried_up_to_a_limit(
    score_once, monkeypatch, failure_count, expected_iterations
):
    save_checkpoint(100)
    read_paths = iter([Path("locked")] * failure_count + [Path("backup/shapes_100.weights")])
    monkeypatch.setattr(
        checkpoints, "read_bytes", lambda _, limit: read_bytes(next(read_paths), limit)
    )
    assert score_once() == expected_iterations


def test_labels_are_read_once(create_watcher):
    save_checkpoint(100), save_checkpoint(200)
    watcher = create_watcher(once=True)
    for label in Path("cfg/shapes").glob("*.txt"):
        label.unlink()
    assert min(row.map for row in watcher.follow()) > 0.5


def test_every_selects_the_first_checkpoint_of_each_period(score_once):
    for iteration in (104, 208, 312, 416, 520, 600):
        save_checkpoint(iteration)
    save_checkpoint("final", 650)
    assert score_once(every=300) == [650, 600, 312]


def test_early_stopping(create_watcher, trainer):
    steps = ((100, 0.4), (200, 0), (300, 0), (400, math.nan), (500, 0.2), (600, 0))
    trainer.queue_actions(
        *(partial(save_checkpoint, iteration, noise=noise) for iteration, noise in steps)
    )
    watcher = create_watcher(patience=3)
    assert collect_iterations(watcher) == [100, 200, 300, 500]
    assert watcher.ending is StopReason.PATIENCE


def test_improvement_in_the_backlog_cancels_early_stopping(create_watcher, trainer):
    (
        save_checkpoint(100, noise=0.2),
        save_checkpoint(200, noise=0.4),
        save_checkpoint(400, noise=0.4),
    )
    collect_iterations(create_watcher(once=True))
    save_checkpoint(300)
    with pytest.raises(trainer.QueueEmptyError):
        collect_iterations(create_watcher(patience=2))


def test_earlier_run_does_not_stop_the_watcher(create_watcher, trainer):
    (
        save_checkpoint(400),
        save_checkpoint(500, noise=0.2),
        save_checkpoint(600, noise=0.2),
        save_checkpoint("final", 600, 0.2),
    )
    collect_iterations(create_watcher())
    save_checkpoint(100, noise=0.6, elapsed_seconds=9100)
    trainer.queue_actions(
        partial(save_checkpoint, 200, noise=0.4, elapsed_seconds=9200),
        partial(save_checkpoint, "final", 300, 0.3, elapsed_seconds=9300),
    )
    watcher = create_watcher(patience=2)
    assert collect_iterations(watcher) == [100, 200, 300]
    assert watcher.ending is StopReason.FINAL
    assert read_best_weights() == make_weights(400)


def test_old_final_is_ignored_while_darknet_runs(create_watcher, trainer, monkeypatch):
    monkeypatch.setattr("darkmap.training.schedule.is_trainer_running", lambda _: True)
    save_checkpoint("final", 600)
    trainer.queue_actions(do_nothing, partial(save_checkpoint, "final", 700, 0.2))
    assert collect_iterations(create_watcher()) == [600, 700]


def test_abandoned_run_does_not_stop_a_new_run(create_watcher, trainer, monkeypatch):
    monkeypatch.setattr("darkmap.training.schedule.is_trainer_running", lambda _: True)
    save_checkpoint(400), save_checkpoint(500, noise=0.2)
    trainer.queue_actions(
        partial(save_checkpoint, 100, noise=0.4, elapsed_seconds=9100),
        partial(save_checkpoint, 200, noise=0.6, elapsed_seconds=9200),
    )
    watcher = create_watcher(patience=1)
    assert collect_iterations(watcher) == [500, 400, 100, 200]
    assert watcher.ending is StopReason.PATIENCE


def test_default_device_is_the_cpu(create_watcher, monkeypatch):
    passed_options = {}

    def record_options(*files, **options):
        passed_options.update(options)
        return Evaluator(*files, **options)

    monkeypatch.setattr("darkmap.training.watcher.Evaluator", record_options)
    create_watcher()
    assert passed_options["device"] == "cpu"


def test_persistent_engine_failure_raises_an_error(create_watcher, trainer, monkeypatch):
    def raise_out_of_memory(*_):
        raise RuntimeError("CUDA out of memory")

    save_checkpoint(100)
    rows = create_watcher().follow()
    next(rows)
    monkeypatch.setattr("darkmap.inference.engines.opencv._create_runner", raise_out_of_memory)
    save_checkpoint(200, noise=0.2)
    with pytest.raises(EngineError, match="out of memory"):
        next(rows)


def test_engine_failure_is_retried_once(create_watcher, caplog):
    def make_failing_evaluator(failure_count):
        def evaluate(evaluator, checkpoint):
            calls.append(checkpoint.path.name)
            if calls.count(calls[-1]) <= failure_count:
                raise EngineError("the GPU is out of memory", kind="engine_failed")
            return evaluator.evaluate(checkpoint)

        return evaluate

    calls = []
    save_checkpoint(100)
    assert [
        row.iteration for row in create_watcher(once=True).follow(make_failing_evaluator(1))
    ] == [100]
    assert "out of memory; retrying once" in caplog.text
    save_checkpoint(200, noise=0.2)
    with pytest.raises(EngineError):
        list(create_watcher().follow(make_failing_evaluator(99)))
    assert calls.count("shapes_200.weights") == 2


@pytest.mark.parametrize(
    ("option", "expected_settings"),
    [
        ({"size": 160}, {"size": "160x160"}),
        ({"nms": 0.6}, {"nms": 0.6}),
        ({"tile": 192}, {"tile": "192x192", "tile_overlap": 0.5}),
        ({"max_detections": 2}, {"max_detections": 2}),
        ({"size": "128x96", "nms": 0.45, "tile": False}, {}),
    ],
)
def test_only_non_default_options_enter_the_settings(create_watcher, option, expected_settings):
    assert (
        create_watcher(**option).conditions.settings
        == create_watcher().conditions.settings | expected_settings
    )


def test_each_image_is_decoded_once(score_once, monkeypatch):
    def record_decode(*args, **kwargs):
        decoded_paths.append(args[1])
        return decode_image(*args, **kwargs)

    decoded_paths = []
    monkeypatch.setattr("darkmap.images.decode_image", record_decode)
    save_checkpoint(100), save_checkpoint(200, noise=0.2)
    assert score_once() == [200, 100]
    assert len(decoded_paths) == len(set(decoded_paths)) == 8


def test_names_and_renames_enter_the_settings(create_watcher, score_once):
    assert (
        create_watcher(names=["circle", "square", "triangle"]).conditions.settings
        == create_watcher().conditions.settings
    )
    options = {"names": ("disc", "square", "triangle"), "rename": "disc=circle"}
    expected_settings = {"names": ["disc", "square", "triangle"], "rename": {"disc": "circle"}}
    assert (
        create_watcher(**options).conditions.settings
        == create_watcher().conditions.settings | expected_settings
    )
    save_checkpoint(100)
    assert (score_once(**options), score_once(**options), score_once()) == ([100], [], [100])


def test_full_gpu_falls_back_to_the_cpu(score_once, monkeypatch, caplog):
    class FullGPU(OpenCVEngine):
        def has_gpu(self, gpu):
            return True

        def open_runners(self, graph, backend, plan):
            if backend.gpu_index is not None:
                raise RuntimeError("out of memory")
            return super().open_runners(graph, backend, plan)

    monkeypatch.setitem(ENGINES, "opencv", FullGPU())
    save_checkpoint(100)
    assert score_once(device="cuda") == [100]
    assert "out of memory; running opencv on cpu instead" in caplog.text


def test_reusable_predictor_is_loaded_once_and_closed_at_the_end(create_watcher, monkeypatch):
    """On a GPU the predictor can replace its weights. This one does so on the CPU."""

    class ReusableCpuPredictor(ExitStack):
        def __init__(self, model, settings):
            super().__init__()
            self.settings = settings
            self.predictor = self.enter_context(open_cpu_predictor(model, settings))
            self.callback(events.append, "close")
            events.append("load")

        def replace_weights(self, model):
            self.predictor = self.enter_context(open_cpu_predictor(model, self.settings))
            events.append("replace")

        def __getattr__(self, name):
            return getattr(self.predictor, name)

    for iteration, noise in ((100, 0.4), (200, 0), (300, 0.2)):
        save_checkpoint(iteration, noise=noise)
    expected_rows = list(create_watcher(once=True, out="expected").follow())
    events, open_cpu_predictor = [], loading.open_predictor
    monkeypatch.setattr(loading, "open_predictor", ReusableCpuPredictor)
    assert list(create_watcher(once=True).follow()) == expected_rows
    assert events == ["load", "replace", "replace", "close"]
