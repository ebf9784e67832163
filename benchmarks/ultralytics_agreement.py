"""Compare darkmap's detections with those of Ultralytics' validator, for each export layout.

    python benchmarks/ultralytics_agreement.py path/to/coco/images WORK_DIRECTORY [CASE ...]

Needs `pip install ultralytics onnxruntime onnxslim`. Each model has seeded weights, so nothing is
downloaded. The exports and the validator's detections are cached in WORK_DIRECTORY.
"""

import argparse
import logging
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

IMAGE_COUNT = 8
CLASS_COUNT = 80
SCORE_TOLERANCE = 1e-4
BOX_TOLERANCE = 1e-4  # relative to the image size
MIN_MATCH_RATE = 0.99  # rounding can move a box across the NMS threshold or the detection limit

# The architecture, and the arguments of `model.export`.
CASES = {
    "v8": ("yolov8n.yaml", {}),
    "11": ("yolo11n.yaml", {}),
    "11-rectangular": ("yolo11n.yaml", {"imgsz": (160, 320)}),
    "11-upscaling": ("yolo11n.yaml", {"imgsz": 704}),
    "11-batch": ("yolo11n.yaml", {"batch": 3}),
    "11-dynamic": ("yolo11n.yaml", {"dynamic": True}),
    "11-fp16": ("yolo11n.yaml", {"quantize": 16}),
    "11-int8": ("yolo11n.yaml", {"quantize": 8}),
    "11-nms": ("yolo11n.yaml", {"nms": True, "conf": 0.01}),
    "v10-end-to-end": ("yolov10n.yaml", {"nms": False}),
    "26-end-to-end": ("yolo26n.yaml", {"nms": False}),
    "rt-detr": ("yolov8n-rtdetr.yaml", {}),
}


def write_dataset(image_directory: Path, work_directory: Path) -> Path:
    """Copy the first images, give each a placeholder label, and return the dataset's YAML file."""
    for name in ("images", "labels"):
        (work_directory / name).mkdir(parents=True, exist_ok=True)
    for image in sorted(image_directory.glob("*.jpg"))[:IMAGE_COUNT]:
        shutil.copyfile(image, work_directory / "images" / image.name)
        (work_directory / "labels" / f"{image.stem}.txt").write_text("0 0.5 0.5 1 1\n")
    names = [str(class_id) for class_id in range(CLASS_COUNT)]
    yaml_path = work_directory / "data.yaml"
    yaml_path.write_text(f"path: {work_directory}\ntrain: images\nval: images\nnames: {names}\n")
    return yaml_path


def export_seeded_model(case: str, yaml_path: Path, model_path: Path) -> None:
    """Export a model whose batch norm is calibrated on the images, so that its scores vary."""
    import cv2
    import torch
    from ultralytics import RTDETR, YOLO

    architecture, export_arguments = CASES[case]
    torch.manual_seed(0)
    model = (RTDETR if "rtdetr" in architecture else YOLO)(architecture)
    for name, module in list(model.model.named_modules()):
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data.fill_(0.5)
            module.train()
        else:
            module.training = False
        if isinstance(getattr(module, "act", None), torch.nn.SiLU):
            module.act = torch.nn.Tanh()  # with random weights, SiLU diverges and scores tie at 1
        if name.endswith(("cv3.0.2", "cv3.1.2", "cv3.2.2")):
            module.weight.data *= 4
            module.bias.data.fill_(-6)
    images = sorted((yaml_path.parent / "images").glob("*.jpg"))
    pixels = np.stack([cv2.resize(cv2.imread(str(path)), (320, 320)) for path in images])
    with torch.no_grad():
        model.model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    if export_arguments.get("quantize") == 8:
        export_arguments = export_arguments | {"data": str(yaml_path)}
    shutil.move(model.export(format="onnx", **{"imgsz": 320} | export_arguments), model_path)


def run_validator(case: str, yaml_path: Path, model_path: Path) -> dict[str, np.ndarray]:
    """Return each image's detections as rows of normalized cxcywh, score and class id."""
    from ultralytics.models.rtdetr import RTDETRValidator
    from ultralytics.models.yolo.detect import DetectionValidator

    rows_by_image = {}

    class RecordingValidator(RTDETRValidator if case == "rt-detr" else DetectionValidator):
        def _process_batch(self, predictions, labels):
            # The placeholder label covers the image, so it locates the image in the input tensor.
            image_start, image_end = labels["bboxes"].numpy().reshape(2, 2)
            corners = predictions["bboxes"].numpy().reshape(-1, 2, 2)
            corners = (corners - image_start) / (image_end - image_start)
            boxes = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
            rows = np.column_stack([boxes, predictions["conf"], predictions["cls"]])
            rows_by_image[Path(labels["im_file"]).stem] = rows
            return super()._process_batch(predictions, labels)

    arguments = {"model": str(model_path), "data": str(yaml_path), "imgsz": 320, "plots": False}
    # ONNX Runtime's INT8 results depend on its thread count. darkmap uses one for each image.
    with patch("ultralytics.nn.backends.onnx.cpu_threads", return_value=1):
        RecordingValidator(args=arguments | {"project": str(yaml_path.parent / "runs")})()
    return rows_by_image


def count_matches(expected_rows: np.ndarray, actual_rows: np.ndarray) -> int:
    """Count the rows of `expected_rows` that have a row within the tolerances in `actual_rows`."""
    tolerances = [*[BOX_TOLERANCE] * 4, SCORE_TOLERANCE, 0]
    is_close = (np.abs(expected_rows[:, None] - actual_rows) <= tolerances).all(axis=2)
    return int(is_close.any(axis=1).sum())


def compare_detections(yaml_path: Path, model_path: Path, reference_path: Path) -> bool:
    """Print how many of the reference detections darkmap reproduces, and return the verdict."""
    import darkmap

    result = darkmap.evaluate(yaml_path, model_path, engine="onnxruntime")
    detections, reference = result.detections, np.load(reference_path)
    detections = detections.to_format("yolo", result.truth.image_sizes)
    rows = np.column_stack([detections.boxes, detections.score, detections.class_id])
    match_count = sum(
        count_matches(reference[Path(path).stem], rows[detections.image == index])
        for index, path in enumerate(result.truth.image_paths)
    )
    expected_count = sum(map(len, reference.values()))
    print(f"{model_path.stem:18}{match_count} of {expected_count} match; darkmap has {len(rows)}")
    return match_count > 0 and match_count >= MIN_MATCH_RATE * max(expected_count, len(rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("cases", nargs="*", choices=CASES)
    arguments = parser.parse_args()
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    logging.disable(logging.WARNING)
    yaml_path = write_dataset(arguments.image_directory, arguments.work_directory.resolve())
    os.chdir(yaml_path.parent)
    outcomes = []
    for case in arguments.cases or CASES:
        model_path, reference_path = Path(f"{case}.onnx"), Path(f"{case}.npz")
        if not reference_path.exists():
            export_seeded_model(case, yaml_path, model_path)
            np.savez(reference_path, **run_validator(case, yaml_path, model_path))
        outcomes.append(compare_detections(yaml_path, model_path, reference_path))
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
