"""The ranking and the best weights stay correct when images or outputs change."""

import json
import shutil
import zipfile
from functools import partial
from pathlib import Path

import pytest
from support.checkpoints import make_weights, read_best_weights, read_history, save_checkpoint

import darkmap

pytestmark = pytest.mark.inference

IMAGE_PATH = Path("cfg/shapes/001.jpg")


def zero_image():
    """Make an image undecodable without changing its size, and return its original bytes."""
    data = IMAGE_PATH.read_bytes()
    IMAGE_PATH.write_bytes(bytes(len(data)))
    return data


def count_objects(rows):
    return {row.tp + row.fn for row in rows}


@pytest.mark.parametrize("has_image_hash", [True, False], ids=["current row", "row from 0.2"])
def test_rows_with_skipped_images_are_ranked_separately(create_watcher, score_once, has_image_hash):
    save_checkpoint(100)
    data = zero_image()
    score_once(skip_unreadable=True)
    [old_row] = read_history()
    if not has_image_hash:
        del old_row["images_sha256"]
        Path("backup/darkmap/history.jsonl").write_text(json.dumps(old_row))
    IMAGE_PATH.write_bytes(data)
    save_checkpoint(200, noise=0.2)
    watcher = create_watcher(once=True, skip_unreadable=True)
    assert [row.iteration for row in watcher.follow()] == [200, 100]
    [object_count] = count_objects(watcher.ranking)
    assert object_count > old_row["tp"] + old_row["fn"]


def test_rows_with_the_same_skipped_images_are_ranked_together(score_once):
    save_checkpoint(100)
    zero_image()
    assert score_once(skip_unreadable=True) == [100]
    save_checkpoint(200)
    assert score_once(skip_unreadable=True) == [200]


def test_edited_image_of_equal_size_starts_a_new_ranking(score_once):
    save_checkpoint(100)
    score_once()
    data = bytearray(IMAGE_PATH.read_bytes())
    data[data.index(b"\xff\xdb") + 5] += 1  # a quantization step
    IMAGE_PATH.write_bytes(data)
    assert score_once() == [100]


def test_image_restored_during_the_run_starts_a_new_ranking(create_watcher, trainer, caplog):
    save_checkpoint(100)
    data = zero_image()
    watcher = create_watcher(skip_unreadable=True)
    trainer.queue_actions(
        partial(IMAGE_PATH.write_bytes, data),
        partial(save_checkpoint, "final", 200, 0.2),
        lambda: None,
    )
    first_row, *later_rows = watcher.follow()
    assert [row.iteration for row in watcher.ranking] == [100, 200]
    assert count_objects(watcher.ranking) == count_objects(later_rows) != count_objects([first_row])
    assert "the validation images have changed" in caplog.text


@pytest.mark.parametrize("during_evaluation", [False, True])
def test_emptied_backup_directory_starts_a_new_ranking(create_watcher, trainer, during_evaluation):
    def restart_training():
        shutil.rmtree("backup")
        save_checkpoint("final", 50, 0.4, elapsed_seconds=9000)

    def evaluate(evaluator, weights):
        if Path(weights.path).name == "shapes_200.weights":
            restart_training()
        return evaluator.evaluate(weights)

    save_checkpoint(100)
    action = partial(save_checkpoint, 200) if during_evaluation else restart_training
    trainer.queue_actions(action, lambda: None)
    watcher = create_watcher()
    assert [row.iteration for row in watcher.follow(evaluate)] == [100, 50]
    assert [row["iteration"] for row in read_history()] == [watcher.best_row.iteration] == [50]
    assert read_best_weights() == make_weights(50, 0.4)


def test_best_weights_deleted_during_the_run_are_restored(create_watcher, trainer):
    save_checkpoint(100)
    trainer.queue_actions(
        Path("backup/darkmap/best.weights").unlink, partial(save_checkpoint, "final", 200, 0.4)
    )
    assert [row.iteration for row in create_watcher().follow()] == [100, 200]
    assert read_best_weights() == make_weights(100)


def test_dataset_in_a_zip(shapes):
    with zipfile.ZipFile("set.zip", "w") as archive:
        for path in Path("cfg/shapes").iterdir():
            archive.write(path, f"images/{path.name}")
        archive.writestr("data.yaml", "val: images\nnames: [circle, square, triangle]\n")
    save_checkpoint(100)
    [row] = darkmap.watch("set.zip", shapes[1], "backup", once=True)
    assert row.map == pytest.approx(0.883304, abs=1e-6)
    assert not list(darkmap.watch("set.zip", shapes[1], "backup", once=True))
