"""The files of --save-detections are recognized only while they are unedited."""

import json
import shutil
from pathlib import Path

import pytest
from support.scenes import make_scene

import darkmap
from darkmap.formats import text, voc, voc_results
from darkmap.formats.export import encode_export, get_export_paths, is_exported_json

TRUTH, DETECTIONS = make_scene()
RELEASED_DIRECTORY = Path(__file__).parents[1] / "data/released-0.2.0/saved"
RELEASED_MAP = 0.777778  # as that version printed it


@pytest.fixture
def exported_paths(tmp_path):
    files = encode_export(tmp_path / "found.json", DETECTIONS, TRUTH)
    for path, content in files.items():
        path.write_bytes(content)
    return list(files)


@pytest.mark.parametrize("name", ["found.json", "directory"])
def test_export_paths_are_those_that_are_encoded(tmp_path, name):
    files = encode_export(tmp_path / name, DETECTIONS, TRUTH)
    assert list(files) == get_export_paths(tmp_path / name, TRUTH)


@pytest.mark.parametrize("edited_index", [0, 1])
def test_edited_file_is_not_recognized(exported_paths, edited_index):
    assert all(map(is_exported_json, exported_paths))
    path = exported_paths[edited_index]
    path.write_bytes(path.read_bytes().replace(b"dog", b"fox"))
    assert not is_exported_json(path)
    assert is_exported_json(exported_paths[1 - edited_index])


def test_results_without_their_ground_truth_are_not_recognized(exported_paths):
    exported_paths[1].unlink()
    assert not is_exported_json(exported_paths[0])


def test_files_of_version_0_2_are_recognized_without_a_results_checksum(tmp_path):
    shutil.copytree(RELEASED_DIRECTORY, tmp_path, dirs_exist_ok=True)
    results_path = tmp_path / "found.json"
    assert is_exported_json(results_path)
    assert is_exported_json(tmp_path / "found.truth.json")
    results_path.write_text(json.dumps(json.loads(results_path.read_text())))
    assert not is_exported_json(results_path)


@pytest.mark.parametrize("name", ["found.json", "voc"])
def test_files_of_version_0_2_open_whole(name):
    truth_path = RELEASED_DIRECTORY / "found.truth.json"
    stored_results = json.loads((RELEASED_DIRECTORY / "found.json").read_text())
    result = darkmap.score(truth_path, RELEASED_DIRECTORY / name, "darknet")
    assert len(result.truth) == len(json.loads(truth_path.read_text())["annotations"])
    assert sorted(result.detections.score) == sorted(row["score"] for row in stored_results)
    assert result.map == pytest.approx(RELEASED_MAP, abs=1e-6)


@pytest.mark.parametrize(
    ("write_files", "arguments"),
    [
        (text.write_text_detections, (DETECTIONS, TRUTH)),
        (voc_results.write_voc_results, (DETECTIONS, TRUTH)),
        (voc.write_voc_truth, (TRUTH,)),
    ],
)
def test_directory_writers_replace_only_their_own_files(tmp_path, write_files, arguments):
    write_files(tmp_path, *arguments)
    write_files(tmp_path, *arguments)
    path = next(tmp_path.glob("[!.]*"))
    path.write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(darkmap.DarkmapError) as raised:
        write_files(tmp_path, *arguments)
    assert raised.value.kind == "output_conflict"
    assert path.read_text() == "0 0.5 0.5 0.1 0.1\n"
