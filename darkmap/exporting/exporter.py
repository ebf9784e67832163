"""The `export` function: build the ONNX file, check it, then write it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict, Unpack

from darkmap.errors import DarkmapError, format_count
from darkmap.exporting.decoding import append_decoding, validate_heads
from darkmap.exporting.equivalence import check_equivalence, validate_memory
from darkmap.exporting.result import ExportResult
from darkmap.exporting.verification import VerificationOptions, Verifier
from darkmap.files import StrPath, is_path, read_head
from darkmap.formats.class_names import load_names
from darkmap.inference.detector import MAX_BATCH_SIZE, apply_model_options
from darkmap.inference.options import SizeLike
from darkmap.models.darknet.forks import ForkName
from darkmap.models.darknet.model import DarknetModel, load_darknet_model
from darkmap.models.export_metadata import create_metadata, encode_metadata
from darkmap.models.graph import INPUT_NAME
from darkmap.models.postprocessing import NmsKind
from darkmap.models.serialization import has_darkmap_header, serialize_graph
from darkmap.options import (
    Flag,
    get_option_names,
    reject_inapplicable_options,
    reject_unknown_options,
    select_options,
    validate_count,
)
from darkmap.output import FileKind, OutputPlan

ONNX_EXPORT = FileKind("an export by darkmap", lambda path: has_darkmap_header(read_head(path)))


class PipelineOptions(TypedDict, total=False):
    """The options that the exported file records, in its input shape or its metadata."""

    names: Annotated[StrPath | Sequence[str], Flag("the model's class names, one per line", "FILE")]
    size: Annotated[SizeLike | None, Flag("the input size (the cfg's)", "WxH")]
    fork: Annotated[ForkName, Flag("the Darknet fork whose resize to record (alexeyab)")]
    letter_box: Annotated[
        bool, Flag("record a letterbox, regardless of the cfg", darknet_flag="-letter_box")
    ]
    nms: Annotated[float | None, Flag("the IoU threshold of NMS to record (0.45)", "IOU")]
    nms_kind: Annotated[NmsKind | None, Flag("the kind of NMS to record (the cfg's)")]
    min_score: Annotated[float | None, Flag("the minimum score to record (0.005)", "SCORE")]


class FileOptions(PipelineOptions, total=False):
    """The options that determine the exported file."""

    batch: Annotated[int, Flag("the batch size of the input (1)", "N")]


class ExportOptions(FileOptions, VerificationOptions, total=False):
    """All keyword options of `export`."""


def export(
    cfg: StrPath,
    weights: StrPath,
    output: StrPath,
    *,
    verify: StrPath | None = None,
    **options: Unpack[ExportOptions],
) -> ExportResult:
    """Export a Darknet model as an ONNX file with `confs` and `boxes` outputs.

    The file is written only if it gives the original's boxes and scores on a test pattern.
    Otherwise the error has the kind "export_mismatch".

    Parameters
    ----------
    cfg, weights
        The model's files.
    output
        The .onnx file to write. An earlier export at that path is replaced.
    verify
        A dataset on which the file's mAP must also be within 0.001 of the original's.
    **options
        Those of `darkmap export`, such as `names`, `size` and `batch`.

    Examples
    --------
    >>> result = darkmap.export("cfg/shapes.cfg", "cfg/shapes.weights", "shapes.onnx")
    >>> list(result.output_shapes)
    ['confs', 'boxes']
    """
    reject_unknown_options(options, ExportOptions)
    if verify is None:
        reject_inapplicable_options(
            options, get_option_names(VerificationOptions), "applies only with --verify"
        )
    if Path(output).suffix.lower() != ".onnx":
        raise DarkmapError(
            "the output must end in .onnx; the order is cfg, weights, output",
            kind="invalid_argument",
            file=output,
        )
    batch_size = validate_count("batch", options.get("batch", 1), MAX_BATCH_SIZE)
    pipeline_options = select_options(options, PipelineOptions)
    model = load_darknet_model(
        cfg, fork=options.get("fork", "alexeyab"), letter_box=options.get("letter_box", False)
    )
    validate_heads(model.network)
    model, postprocessing = apply_model_options(model.with_weights(weights), pipeline_options)
    class_names = _load_class_names(model, options)
    validate_memory(model, batch_size)

    plan = OutputPlan(filter(is_path, [cfg, weights, options.get("names")]))
    plan.add_file(output, ONNX_EXPORT)
    verifier = None
    if verify is not None:
        verifier = Verifier(verify, cfg, weights, pipeline_options, options)
        plan.add_inputs(verifier.input_paths)

    graph = model.build_graph(batch_size)
    append_decoding(graph, model.network)
    metadata = create_metadata(class_names, model.fork.name, model.preprocessor, postprocessing)
    onnx_data, _ = serialize_graph(graph, metadata=encode_metadata(metadata))
    errors = check_equivalence(model, onnx_data, batch_size)
    verification = verifier.compare_map(onnx_data, output) if verifier else None
    plan.write_file(output, onnx_data, ONNX_EXPORT)
    return ExportResult(
        Path(output),
        input_shapes={INPUT_NAME: tuple(graph.input_shape)},
        output_shapes={name: tuple(shape) for name, shape in graph.output_shapes.items()},
        class_names=class_names,
        run=model.describe() | postprocessing.describe(),
        max_score_error=errors.score,
        max_box_error=errors.box,
        verification=verification,
    )


def _load_class_names(model: DarknetModel, options: Mapping[str, Any]) -> list[str]:
    """Read the `names` option, which must have one name for each class of `model`."""
    if not (names := options.get("names")):
        return []
    class_names = load_names(names, model.class_count)
    if len(class_names) != model.class_count:
        raise model.network.heads[-1].section.create_error(
            f"has classes={model.class_count}, but --names gives "
            f"{format_count(len(class_names), 'name')}",
            "classes",
            kind="class_count_mismatch",
        )
    return class_names
