"""The option groups of the public functions, and the protocol that they select."""

from darkmap.evaluation.thresholds import ThresholdOptions, load_thresholds
from darkmap.formats.options import DetectionOptions, InputOptions
from darkmap.inference.options import DetectorOptions
from darkmap.options import select_options
from darkmap.scoring import Protocol, get_protocol
from darkmap.scoring.options import ProtocolName, ProtocolSettings, ScoringOptions
from darkmap.sources.base import Options


class CommonOptions(ScoringOptions, ThresholdOptions, InputOptions, total=False):
    """The options that apply to every source of detections."""

    protocol: ProtocolName | Protocol | None


class EvaluationOptions(CommonOptions, DetectorOptions, total=False):
    """The options that apply to a model."""


class SavedDetectionOptions(
    ScoringOptions, ThresholdOptions, InputOptions, DetectionOptions, total=False
):
    """The keyword options of `score`, whose protocol is a parameter of its own."""


class ScoreOptions(CommonOptions, DetectionOptions, total=False):
    """The options that apply to saved detections."""


class SourceOptions(EvaluationOptions, ScoreOptions, total=False):
    """The options of a function that accepts both models and saved detections."""


def select_protocol(options: Options, default: ProtocolName) -> Protocol:
    """Return the protocol that `options` name, or `default`, with their settings applied."""
    protocol = options.get("protocol")
    settings = select_options(options, ProtocolSettings)
    if options.get("thresholds") is not None:
        thresholds = load_thresholds(options["thresholds"])
        settings["class_thresholds"] = thresholds.by_class
        if settings.get("thresh") is None:  # for the classes without a threshold of their own
            settings["thresh"] = thresholds.default
    return get_protocol(default if protocol is None else protocol, **settings)
