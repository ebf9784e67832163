from pathlib import Path

import pytest
from support.datasets import (
    BOX,
    TEXT_ENCODERS,
    get_load_error,
    load_test_dataset,
    working_directory,  # noqa: F401
    write_files,
)

NAMES = "names: [cat, dog]\n"
ROBOFLOW_YAML = f"train: ../train/images\nval: ../valid/images\nnc: 2\n{NAMES}"


def make_split(*image_paths, class_id=0):
    label_paths = (Path(path.replace("images", "labels", 1)) for path in image_paths)
    labels = {path.with_suffix(".txt"): f"{class_id} {BOX}\n" for path in label_paths}
    return dict.fromkeys(image_paths, "") | labels


ROBOFLOW_SPLITS = make_split("set/valid/images/a.jpg") | make_split("set/train/images/b.jpg")


def load_image_paths(*arguments, **options):
    return load_test_dataset(*arguments, **options).truth.image_paths


@pytest.mark.parametrize("encoder", sorted(TEXT_ENCODERS.keys() - {"stray-spaces"}))
def test_encodings_and_line_endings_are_equivalent(encoder):
    write_files(ROBOFLOW_SPLITS | {"set/data.yaml": TEXT_ENCODERS[encoder](ROBOFLOW_YAML)})
    assert load_image_paths("set/data.yaml") == ["set/valid/images/a.jpg"]


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("set/x.yaml", "path: .\nval: valid/images"),
        ("set/x.yaml", "path: ../set\nval: [valid/images]"),
        ("set/x.yaml", "path: set\nvalid: valid/images/"),
        ("set/x.yaml", "path: /content/datasets/set\nval: valid/images  # on Colab"),
        ("set/x.yaml", "path: C:\\old\ntrain: train/images\nvalidation: valid/images"),
        ("set/data.yaml", "path: /home/someone/old\nval: valid/images"),
        ("set/x.yaml", "val: /content/set/valid/images"),
        ("set/x.yaml", "train: /a/b/train/images\nval: /a/b/valid/images"),
        ("set/x.yaml", "train: pets-1/train/images\nval: pets-1/valid/images"),
        ("set/x.yaml", "val: valid\\images\ntest:"),
        ("set/x.yaml", "val: [valid/images/a.jpg]"),
        ("set/x.yaml", "val: valid/images\nvalid: train/images\nval_images: gone"),
        ("set/x.yaml", "val: valid/labels"),
        ("set/x.yaml", "path: /gone\ntrain: valid/images\nval: valid/images"),
        ("set/x.yaml", "path: ../\ntrain: train/images\nval: valid/images"),
        ("set/x.yaml", "train: ../sets/a/train/images\nval: ../sets/a/valid/images"),
        ("set/data.yaml", "train: /a/b/absent/images\nval: /a/b/valid/images"),
        ("configs/x.yaml", "val: set/valid/images"),
        ("configs/x.yaml", "path: ../datasets/set\nval: valid/images"),
        ("x.yaml", "path: /home/someone/project/set\nval: valid/images"),
    ],
)
def test_equivalent_spellings_of_a_split(file, settings):
    write_files(ROBOFLOW_SPLITS | {file: f"{settings}\nnames: [no, 1.10, null]\n"})
    truth = load_test_dataset(file).truth
    assert truth.image_paths == ["set/valid/images/a.jpg"]
    assert truth.class_names == ["no", "1.10", "null"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (ROBOFLOW_YAML.replace("nc: 2", "nc: 4"), "invalid_file"),
        pytest.param(ROBOFLOW_YAML.replace("2", "9" * 5000), "invalid_file", id="5000-digits"),
        (ROBOFLOW_YAML.replace("val:", "#"), "no_split"),
        (ROBOFLOW_YAML.replace("valid/", "gone/"), "missing_file"),
        (ROBOFLOW_YAML.replace("../valid", "vaild/valid"), "missing_file"),
        (ROBOFLOW_YAML.replace("dog]", "dog"), "invalid_file"),
        (f"{ROBOFLOW_YAML}kpt_shape: 17", "invalid_file"),
        (f"{ROBOFLOW_YAML}path: [a, b]", "invalid_file"),
        ("val: valid/images\nnames: {1: a, 2: b}", "invalid_file"),
        ("plain text", "invalid_file"),
        pytest.param(f"{ROBOFLOW_YAML}a: {'[' * 99}{']' * 99}", "limit_exceeded", id="nesting"),
        pytest.param(f"a: &a x\nb: [{'*a, ' * 101}]", "limit_exceeded", id="aliases"),
        (f"train: train/images\nval: /mnt/night/valid/images\n{NAMES}", "missing_file"),
        (f"path: /mnt/night\nval: valid/images\n{NAMES}", "missing_file"),
    ],
)
def test_invalid_yaml_is_rejected(text, kind):
    write_files(ROBOFLOW_SPLITS | {"set/x.yaml": text})
    error = get_load_error("set/x.yaml")
    assert (error.kind, Path(error.file)) == (kind, Path("set/x.yaml"))


def test_nested_aliases_are_not_expanded():
    """Expanded, the last key would have 3 ** 30 items."""
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
    write_files(ROBOFLOW_SPLITS | {"set/data.yaml": f"a0: &a0 x\n{aliases}{ROBOFLOW_YAML}"})
    assert load_image_paths("set") == ["set/valid/images/a.jpg"]


def test_split_with_two_candidates_is_ambiguous_unless_the_directory_is_given():
    write_files(ROBOFLOW_SPLITS | make_split("valid/images/a.jpg"))
    write_files({"set/data.yaml": ROBOFLOW_YAML})
    assert get_load_error("set/data.yaml").kind == "ambiguous_input"
    assert load_image_paths("set") == ["set/valid/images/a.jpg"]


def test_valid_option_replaces_stale_splits():
    write_files(ROBOFLOW_SPLITS | {"x.yaml": f"train: /gone/a\nval: /gone/b\n{NAMES}"})
    assert load_image_paths("x.yaml", valid="set/valid/images") == ["set/valid/images/a.jpg"]


def test_dot_slash_starts_at_the_list_and_not_at_the_working_directory():
    write_files(make_split("images/a.jpg") | make_split("v2/images/a.jpg", class_id=1))
    write_files({"v2/data.yaml": f"val: list.txt\n{NAMES}", "v2/list.txt": "./images/a.jpg"})
    assert load_image_paths("v2/data.yaml") == ["v2/images/a.jpg"]
    Path("v2/images/a.jpg").unlink()
    assert load_test_dataset("v2/data.yaml").truth.class_id.tolist() == [1]


def test_dot_slash_starts_at_the_working_directory_if_it_cannot_start_at_the_list():
    write_files(ROBOFLOW_SPLITS | {"set/data.yaml": ROBOFLOW_YAML})
    write_files({"lists/2026/some.txt": "./set/valid/images/a.jpg"})
    assert load_image_paths("set", valid="lists/2026/some.txt") == ["./set/valid/images/a.jpg"]


def test_stale_list_never_resolves_to_training_images():
    write_files(make_split("set/images/1.jpg") | {"set/val.txt": "/old/night/images/1.jpg"})
    write_files({"set/data.yaml": f"train: images\nval: val.txt\n{NAMES}"})
    error = get_load_error("set/data.yaml")
    assert error.kind == "missing_image" and "training images" in str(error)


@pytest.mark.parametrize("has_images", [True, False])
def test_cvat_export_replaces_the_first_images_component(has_images):
    names = ["images/Night/batch1/images/a.jpg", "images/Night/batch2/a.jpg"]
    write_files(make_split(*(f"set/{name}" for name in names), class_id=1))
    write_files(make_split(*(f"data/{name}" for name in names)))
    write_files({"set/Night.txt": "".join(f"data/{name}\n" for name in names)})
    write_files({"set/data.yaml": f"Night: Night.txt\npath: .\n{NAMES}"})
    for name in () if has_images else names:
        Path("set", name).unlink()
    assert load_test_dataset("set/data.yaml").truth.class_id.tolist() == [1, 1]


def test_directory_selects_the_yaml_file_that_lists_classes():
    write_files(ROBOFLOW_SPLITS | {"set/pets.yml": ROBOFLOW_YAML, "set/args.yaml": "val: true"})
    assert load_test_dataset("set").info.file == Path("set/pets.yml")
    write_files({"set/other.yaml": ROBOFLOW_YAML})
    assert get_load_error("set").kind == "ambiguous_input"


def test_label_files_without_images_are_counted(caplog):
    write_files(ROBOFLOW_SPLITS | {"set/data.yaml": ROBOFLOW_YAML})
    write_files({f"set/valid/labels/{stem}.txt": f"0 {BOX}" for stem in ("b", "day/c")})
    write_files({"set/valid/labels/classes.txt": "cat\ndog", "set/valid/images/b.cr2": ""})
    assert load_test_dataset("set").describe()["excluded"] == {"label file without an image": 2}
    assert "set/valid/labels/b.txt" in caplog.text


def test_images_in_undecodable_formats_are_listed():
    names = [f"set/valid/images/{name}" for name in ("a.jpg", "b.heic", "c.mpo", "d.DNG")]
    write_files(make_split(*names) | {"set/data.yaml": ROBOFLOW_YAML})
    assert load_image_paths("set") == names
