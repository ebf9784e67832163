"""The numerical check of an exported file against the model that it was built from."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from darkmap.boxes import FloatArray, IntArray
from darkmap.errors import DarkmapError, WeightsError
from darkmap.files import MEGABYTE
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.graph import INPUT_NAME
from darkmap.models.serialization import serialize_graph
from darkmap.opencv import cv2
from darkmap.system import get_available_memory

MAX_SCORE_ERROR = 1e-3
MAX_BOX_ERROR = 1e-3  # relative to the input size, or to the box's size if that is larger

_MIN_SCORE = 1e-9  # includes the background boxes, which are all that a test pattern produces
_MAX_BOX_SIZE = 1e6  # in input sizes; the export clamps far larger boxes to keep them finite


class OutputErrors(NamedTuple):
    """The largest differences between the exported outputs and the original's."""

    score: float
    box: float


def validate_memory(model: DarknetModel, batch_size: int) -> None:
    """Reject a `batch_size` at which `check_equivalence` would not fit in memory."""
    required_bytes, free_bytes = (
        4 * batch_size * model.peak_activation_count,
        get_available_memory(),
    )
    if required_bytes > free_bytes:
        raise DarkmapError(
            f"checking an export with --batch {batch_size} needs about "
            f"{required_bytes // MEGABYTE:,} MB, and {free_bytes // MEGABYTE:,} MB are free; "
            "lower --batch or --size",
            kind="limit_exceeded",
        )


def check_equivalence(model: DarknetModel, onnx_data: bytes, batch_size: int) -> OutputErrors:
    """Run `model` and its export `onnx_data` on a test pattern, and compare every box.

    The reference is darkmap's compiled head decoder, which shares no code with the exported
    decoding. Raise DarkmapError if a difference exceeds its limit.
    """
    batch = _generate_test_pattern(model, batch_size)
    confs, boxes = _run_onnx(onnx_data, batch, ["confs", "boxes"])
    graph = model.build_graph(1)
    reference_data, _ = serialize_graph(graph)
    # The last image also shows whether the export mixes the images of a batch.
    head_outputs = _run_onnx(reference_data, batch[-1:], graph.outputs)
    indices, expected_boxes, expected_scores = _decode_reference(model, head_outputs)

    score_errors = confs[-1].clip(min=0)
    score_errors[indices] = np.abs(score_errors[indices] - expected_scores)
    centres, sizes = expected_boxes[:, :2], expected_boxes[:, 2:]
    scales = sizes.max(axis=1, keepdims=True).clip(min=1)
    with np.errstate(invalid="ignore"):
        expected_corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        box_errors = np.abs(boxes[-1, indices, 0] - expected_corners) / scales
    errors = OutputErrors(
        float(score_errors.max()), float(box_errors[scales[:, 0] < _MAX_BOX_SIZE].max(initial=0))
    )
    if not (errors.score <= MAX_SCORE_ERROR and errors.box <= MAX_BOX_ERROR):
        raise DarkmapError(
            f"the export differs from the original by {errors.score:.2g} in scores and "
            f"{errors.box:.2g} in boxes, over the limit of {MAX_SCORE_ERROR:g}; "
            "no file was written",
            kind="export_mismatch",
            file=model.path,
        )
    return errors


def _generate_test_pattern(model: DarknetModel, batch_size: int) -> FloatArray:
    """Generate seeded, smooth images, which stay in the value range of photographs."""
    generator = np.random.default_rng(0)
    batch = np.empty((batch_size, *model.input_shape), np.float32)
    for channel in batch.reshape(-1, *model.input_shape[1:]):
        channel[:] = cv2.resize(generator.random((12, 12)), model.input_shape.size)
    return batch


def _run_onnx(onnx_data: bytes, batch: FloatArray, output_names: Sequence[str]) -> list[FloatArray]:
    """Run a file as a deployment would: loaded by OpenCV, with no setting of darkmap's."""
    network = cv2.dnn.readNetFromONNX(np.frombuffer(onnx_data, np.uint8))
    network.setInput(batch, INPUT_NAME)
    unique_names = list(dict.fromkeys(output_names))
    outputs = cast(list[FloatArray], network.forward(unique_names))
    return [outputs[unique_names.index(name)] for name in output_names]


def _decode_reference(
    model: DarknetModel, head_outputs: Sequence[FloatArray]
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the candidates' indices in the export, their boxes and their [box, class] scores."""
    candidates = model.decode_outputs(head_outputs, _MIN_SCORE)
    if candidates is None:
        raise WeightsError(
            "the network's output is not finite; training has probably diverged",
            kind="non_finite_output",
            file=model.path,
        )
    offsets = np.cumsum([0, *(head.box_count for head in model.network.heads)])
    decoders = model.get_decoders(_MIN_SCORE)
    indices = [
        offset + decoder.find_candidates(output.ravel())
        for offset, decoder, output in zip(offsets[:-1], decoders, head_outputs, strict=True)
    ]
    return np.concatenate(indices), candidates.boxes, candidates.scores.T
