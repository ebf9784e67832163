"""Exports of Darknet networks, with `confs` and `boxes` outputs.

darkmap, hank-ai's Darknet and Tianxiaomo/pytorch-YOLOv4 write this layout.
"""

from copy import replace

import msgspec

from darkmap.errors import get_logger
from darkmap.models.darknet.forks import get_fork
from darkmap.models.darknet.layers import Network
from darkmap.models.darknet.model import (
    create_darknet_postprocessing,
    create_darknet_preprocessor,
    get_resize_method,
)
from darkmap.models.export_metadata import FORMAT_KEY, ExportMetadata, decode_metadata
from darkmap.models.onnx import layouts
from darkmap.models.onnx.contract import Contract, DarknetSettings, resolve_input_shape
from darkmap.models.onnx.reading import OnnxFile
from darkmap.models.postprocessing import Postprocessing
from darkmap.models.preprocessing import Preprocessor, ResizeMethod
from darkmap.models.serialization import PRODUCER_NAME
from darkmap.models.shapes import Shape

log = get_logger(__name__)

_OUTPUT_NAMES = ["confs", "boxes"]
# The family and the resize method of each exporter. PyTorch's has no marker of its own.
_EXPORTERS_BY_PRODUCER: dict[str, tuple[str, ResizeMethod]] = {
    PRODUCER_NAME: ("darkmap", "darknet"),
    "Darknet/YOLO ONNX Export Tool": ("hank", "opencv-exact"),
}
_PYTORCH_EXPORTER: tuple[str, ResizeMethod] = ("pytorch-yolov4", "opencv")
_HANK_SCALE_X_Y = 1.05


def read_darknet_contract(file: OnnxFile, settings: DarknetSettings) -> Contract | None:
    """Return the contract of `file`, or None if it is not a Darknet export.

    The pipeline comes from the .cfg in `settings`, else from darkmap's metadata, else from the
    conventions of the exporter.
    """
    if sorted(output.name for output in file.outputs) != sorted(_OUTPUT_NAMES):
        return None
    network, metadata = settings.network, _read_metadata(file)
    shape = resolve_input_shape(file, network.cfg_size if network else None)
    producer_name = PRODUCER_NAME if metadata else file.skeleton.producer_name
    family, resize = _EXPORTERS_BY_PRODUCER.get(producer_name, _PYTORCH_EXPORTER)
    class_count = _read_class_count(file, shape, metadata)
    contract = Contract(
        family=family,
        preprocessor=Preprocessor(shape, resize, letter_box=False, corrects_boxes=False),
        postprocessing=Postprocessing(),
        layout=layouts.CONFS_AND_BOXES,
        output_names=_OUTPUT_NAMES,
        class_count=class_count,
        family_options=frozenset({"fork", "letter_box"}),
    )
    if metadata:
        contract = _apply_metadata(contract, metadata)
    if network is None:
        return _apply_options(contract, settings)
    _validate_cfg(file, network, shape, class_count)
    _warn_about_exporter_defects(file, network, family)
    cfg_contract = _apply_cfg(contract, network, settings)
    if metadata and _get_pipeline(cfg_contract) != _get_pipeline(contract):
        log.warning(
            f"{file.path}: using the resize and NMS settings of {network.path}, which differ from "
            "those in the model's metadata; to use the metadata, pass the model without a .cfg"
        )
    return cfg_contract


def _get_pipeline(contract: Contract) -> tuple[Preprocessor, Postprocessing]:
    return contract.preprocessor, contract.postprocessing


def _read_metadata(file: OnnxFile) -> ExportMetadata | None:
    if FORMAT_KEY not in file.metadata:
        return None
    try:
        return decode_metadata(file.metadata)
    except (msgspec.DecodeError, RecursionError) as error:
        raise file.create_error(
            f"its metadata is invalid, or is from a newer version of darkmap: {error}"
        ) from error


def _read_class_count(file: OnnxFile, shape: Shape, metadata: ExportMetadata | None) -> int:
    analysis = file.analyze_graph((file.inputs[0].shape[0] or 1, *shape))
    confs_shape = next(output.shape for output in analysis.outputs if output.name == "confs")
    if len(confs_shape) != 3 or (class_count := confs_shape[2]) is None:
        raise file.create_layout_error("expected `confs` of shape [batch, boxes, classes]")
    if metadata and len(metadata.names) not in (0, class_count):
        raise file.create_error(
            f"its metadata has {len(metadata.names):,} class names, "
            f"but `confs` has {class_count:,} classes"
        )
    return class_count


def _apply_metadata(contract: Contract, metadata: ExportMetadata) -> Contract:
    return replace(
        contract,
        preprocessor=replace(
            contract.preprocessor,
            resize=metadata.resize,
            letter_box=metadata.letter_box,
            corrects_boxes=metadata.corrects_boxes,
        ),
        postprocessing=Postprocessing(
            min_score=metadata.min_score,
            nms_kind=metadata.nms_kind,
            nms_threshold=metadata.nms,
            beta_nms=metadata.beta_nms,
        ),
        class_names=metadata.names,
        fork_name=metadata.fork,
    )


def _apply_options(contract: Contract, settings: DarknetSettings) -> Contract:
    """Override the resize with the options in `settings`, which has no .cfg."""
    preprocessor = contract.preprocessor
    if settings.letter_box:
        preprocessor = replace(preprocessor, letter_box=True, corrects_boxes=True)
    if settings.fork is None:
        return replace(contract, preprocessor=preprocessor)
    preprocessor = replace(preprocessor, resize=get_resize_method(settings.fork))
    return replace(contract, preprocessor=preprocessor, fork_name=settings.fork.name)


def _apply_cfg(contract: Contract, network: Network, settings: DarknetSettings) -> Contract:
    fork = settings.fork or get_fork("alexeyab")
    preprocessor = create_darknet_preprocessor(network, fork, settings.letter_box)
    return replace(
        contract,
        preprocessor=replace(preprocessor, shape=contract.preprocessor.shape),
        postprocessing=create_darknet_postprocessing(network),
        cfg_path=network.path,
        fork_name=fork.name,
    )


def _validate_cfg(file: OnnxFile, network: Network, shape: Shape, class_count: int) -> None:
    """Reject a .cfg for another network. The input size may differ, since an export can set it."""
    if network.class_count != class_count:
        location = network.heads[-1].section.format_location("classes")
        raise file.create_error(
            f"the model has {class_count:,} classes, but {location} has "
            f"classes={network.class_count}; pass the model's own .cfg before it, or none",
            "class_count_mismatch",
        )
    if network.input_shape.channels != shape.channels:
        raise file.create_error(
            f"the model's input has {shape.channels} channels, but {network.path} has "
            f"channels={network.input_shape.channels}",
            "invalid_argument",
        )


def _warn_about_exporter_defects(file: OnnxFile, network: Network, family: str) -> None:
    """Name the .cfg settings that the exporter of `family` is known to decode incorrectly."""
    keys = []
    if family != "darkmap" and any(head.new_coords for head in network.heads):
        keys.append("new_coords")
    if family == "hank" and any(head.scale_x_y != _HANK_SCALE_X_Y for head in network.heads):
        keys.append("scale_x_y")
    if keys:
        log.warning(
            f"{file.path}: its exporter is known to ignore {' and '.join(keys)} in {network.path}, "
            "so its boxes may differ from Darknet's; `darkmap export` applies them"
        )
