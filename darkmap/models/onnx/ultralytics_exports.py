"""Detection exports of the ultralytics package and of the YOLOv5 repository.

The settings are those of each one's validator. Their metadata values are Python literals.
"""

import ast
from typing import Annotated, Any

import msgspec

from darkmap.errors import quote_excerpt
from darkmap.models.onnx import layouts
from darkmap.models.onnx.contract import Contract, DarknetSettings, resolve_input_shape
from darkmap.models.onnx.reading import OnnxFile
from darkmap.models.postprocessing import Postprocessing
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Size

_MIN_SCORE = 0.001
_MAX_DETECTIONS = 300
_DEFAULT_SIZE = Size(640, 640)
_MAX_LITERAL_LENGTH = 4_000_000

_PositiveInteger = Annotated[int, msgspec.Meta(gt=0)]


def read_ultralytics_contract(file: OnnxFile, settings: DarknetSettings) -> Contract | None:
    """Return the contract of `file`, or None if the ultralytics package did not export it."""
    if not {"names", "task"} <= file.metadata.keys():
        return None
    if (task := file.metadata["task"]) != "detect":
        raise file.create_layout_error(
            f"its task is {quote_excerpt(task)}, and only 'detect' is supported"
        )
    class_names = _read_class_names(file)
    height, width = _read_literal(
        file, "imgsz", tuple[_PositiveInteger, _PositiveInteger], _DEFAULT_SIZE
    )
    shape = resolve_input_shape(file, Size(width, height))
    has_nms = bool(_read_literal(file, "args", dict[str, Any], {}).get("nms"))
    if file.metadata.get("head") == "RTDETRDecoder":
        family, layout = "ultralytics-rt-detr", layouts.RT_DETR
    elif has_nms:
        family, layout = "ultralytics-nms", layouts.END_TO_END
    elif _is_end_to_end(file):
        family, layout = "ultralytics-end-to-end", layouts.END_TO_END
    else:
        family, layout = "ultralytics", layouts.ULTRALYTICS
    graph_min_score = _find_graph_min_score(file) if has_nms else 0
    letter_box = layout is not layouts.RT_DETR
    return Contract(
        family=family,
        preprocessor=Preprocessor(
            shape, "ultralytics" if letter_box else "opencv", letter_box, corrects_boxes=letter_box
        ),
        postprocessing=Postprocessing(
            min_score=max(_MIN_SCORE, graph_min_score),
            nms_kind="iou" if layout is layouts.ULTRALYTICS else "none",
            nms_threshold=0.7,
            max_detections=_MAX_DETECTIONS,
            graph_min_score=graph_min_score,
        ),
        layout=layout,
        output_names=[output.name for output in file.outputs],
        class_count=len(class_names),
        class_names=class_names,
        max_stride=_read_literal(file, "stride", _PositiveInteger, 32),
        # The loop over images in the NMS stage is unrolled for the batch size of the export.
        batch_size=_read_literal(file, "batch", _PositiveInteger, 1) if has_nms else None,
    )


def read_yolov5_contract(file: OnnxFile, settings: DarknetSettings) -> Contract | None:
    """Return the contract of `file`, or None if the YOLOv5 repository did not export it."""
    if not {"names", "stride"} <= file.metadata.keys():
        return None
    class_names, shape = _read_class_names(file), resolve_input_shape(file, _DEFAULT_SIZE)
    # Older versions also output the raw tensor of each head, with five dimensions.
    outputs = [output for output in file.outputs if len(output.shape) != 5]
    return Contract(
        family="yolov5",
        preprocessor=Preprocessor(shape, "yolov5", letter_box=True, corrects_boxes=True),
        postprocessing=Postprocessing(
            min_score=_MIN_SCORE,
            nms_threshold=0.6,
            max_detections=_MAX_DETECTIONS,
            clips_boxes=True,
        ),
        layout=layouts.YOLOV5,
        output_names=[output.name for output in outputs],
        class_count=len(class_names),
        class_names=class_names,
        max_stride=_read_literal(file, "stride", _PositiveInteger, 32),
    )


def _read_literal(file: OnnxFile, key: str, expected_type: Any, default: object = None) -> Any:
    """Parse the metadata value at `key` as a literal of `expected_type`, without executing it."""
    if (text := file.metadata.get(key)) is None:
        return default
    if len(text) > _MAX_LITERAL_LENGTH:
        raise file.create_error(
            f"its metadata `{key}` has {len(text):,} characters; "
            f"the limit is {_MAX_LITERAL_LENGTH:,}",
            "limit_exceeded",
        )
    try:
        return msgspec.convert(ast.literal_eval(text), expected_type)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
        raise file.create_error(
            f"its metadata `{key}` is invalid: {quote_excerpt(text)}"
        ) from error


def _read_class_names(file: OnnxFile) -> list[str]:
    # YAML reads a class name such as 7 as a number, and the exporter keeps that type.
    names = _read_literal(file, "names", dict[int, str | int] | list[str | int])
    names_by_id = names if isinstance(names, dict) else dict(enumerate(names))
    if not names_by_id or sorted(names_by_id) != list(range(len(names_by_id))):
        raise file.create_error("its metadata `names` must number the classes from 0, without gaps")
    return [str(names_by_id[class_id]) for class_id in range(len(names_by_id))]


def _is_end_to_end(file: OnnxFile) -> bool:
    """Read the `end2end` key. Before it existed, YOLOv10 was the only end-to-end model."""
    is_yolov10 = "yolov10" in file.metadata.get("description", "").lower()
    return bool(_read_literal(file, "end2end", bool, is_yolov10))


def _find_graph_min_score(file: OnnxFile) -> float:
    """Find the score threshold of an export with NMS, which only its graph records."""
    thresholds = {value for value in file.find_comparison_constants("Greater") if 0 < value < 1}
    return round(thresholds.pop(), 6) if len(thresholds) == 1 else 0
