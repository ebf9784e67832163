"""The one check that rejects an option which applies to none of a run's sources."""

from collections.abc import Collection, Sequence

from darkmap.formats.dataset import Dataset
from darkmap.formats.options import DetectionOptions
from darkmap.inference.options import DetectorOptions
from darkmap.options import get_option_names, reject_inapplicable_options
from darkmap.sources.base import DetectionSource, Options

MODEL_OPTION_NAMES = get_option_names(DetectorOptions)
DETECTION_OPTION_NAMES = get_option_names(DetectionOptions)
BOX_LAYOUT_OPTION_NAMES = frozenset({"boxes", "truth_boxes"})
CLASS_OPTION_NAMES = frozenset({"names", "rename"})


def get_dataset_layout_options(dataset: Dataset) -> frozenset[str]:
    """Return the box layout options that apply to `dataset`, which are none for most formats."""
    accepts_box_layout = dataset.first_pixel is None or dataset.info.path is None
    return BOX_LAYOUT_OPTION_NAMES if accepts_box_layout else frozenset()


def validate_options(
    sources: Sequence[DetectionSource], options: Options, extra_options: Collection[str] = ()
) -> None:
    """Raise an error for a source-specific option that none of `sources` supports.

    `extra_options` are the names of options that the caller itself applies.
    """
    supported_names = {name for source in sources for name in source.supported_options}
    supported_names.update(extra_options)
    model_names = [source.name for source in sources if source.is_model]
    model_reason = (
        f"does not apply to {' or '.join(model_names)}, where that setting is fixed"
        if model_names
        else "applies only to a model, and none is run"
    )
    detection_reason = (
        "applies only to saved detections, and none are read"
        if len(model_names) == len(sources)
        else "does not apply to the format of these detections"
    )
    for names, reason in (
        (MODEL_OPTION_NAMES, model_reason),
        (DETECTION_OPTION_NAMES, detection_reason),
        (
            BOX_LAYOUT_OPTION_NAMES,
            "does not apply, because each input's format fixes its box layout",
        ),
        (CLASS_OPTION_NAMES, "applies only to a model or saved detections, and there is neither"),
    ):
        reject_inapplicable_options(options, names - supported_names, reason)
