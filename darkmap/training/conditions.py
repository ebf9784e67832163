"""The evaluation conditions that two history rows must share to be ranked together."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

import numpy as np

from darkmap import filesystem
from darkmap.alignment.class_names import parse_rename
from darkmap.alignment.model_classes import resolve_model_classes
from darkmap.boxes import Truth
from darkmap.evaluation import Evaluator
from darkmap.files import translate_os_errors
from darkmap.formats.raw_detections import ModelClasses
from darkmap.models.darknet.layers import Network
from darkmap.models.darknet.training_keys import get_training_keys
from darkmap.scoring.matching import TruthKind, get_truth_kinds
from darkmap.scoring.selection import resolve_class_selection
from darkmap.training.checkpoint_scores import CheckpointScore, RowSettings

# Options that change how the labels are interpreted, but not their hash.
_LABEL_OPTIONS = ("image_sizes_from",)


@dataclass(frozen=True)
class EvaluationConditions:
    """Everything except the weights that determines a checkpoint's metrics.

    It contains no paths, so a project can move without losing its ranking.
    """

    settings: RowSettings
    images_sha256: str
    object_count: int

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator, images_sha256: str) -> Self:
        options = evaluator.inputs.options
        model_classes = ModelClasses(evaluator.model.class_count, evaluator.source.class_names)
        _, truth = resolve_model_classes(evaluator.dataset, model_classes, options)
        class_ids = resolve_class_selection(truth.class_names, options.get("classes"))
        is_counted = get_truth_kinds(truth, evaluator.protocol) == TruthKind.ORDINARY
        object_count = int(np.count_nonzero(is_counted & np.isin(truth.class_id, class_ids)))
        return cls(_collect_settings(evaluator, truth, class_ids), images_sha256, object_count)

    def list_differences(self, row: CheckpointScore) -> list[str]:
        """Return the names of the conditions that differed for `row`."""
        names = [
            key.removesuffix("_sha256")
            for key in self.settings | row.settings
            if self.settings.get(key) != row.settings.get(key)
        ]
        if row.images_sha256 is None:
            # Without a hash, only the object count shows that unreadable images were skipped.
            has_other_images = not names and row.tp + row.fn != self.object_count
        else:
            has_other_images = row.images_sha256 != self.images_sha256
        return [*names, "images"] if has_other_images else names


def _collect_settings(evaluator: Evaluator, truth: Truth, class_ids: Sequence[int]) -> RowSettings:
    protocol, detector, options = evaluator.protocol, evaluator.detector, evaluator.inputs.options
    model_names, rename = list(evaluator.source.class_names), parse_rename(options.get("rename"))
    has_all_classes = len(class_ids) == len(truth.class_names)
    has_other_names = model_names not in ([], list(truth.class_names))
    return {
        "protocol": protocol.name,
        **protocol.settings,
        "classes": None if has_all_classes else list(class_ids),
        "fork": evaluator.model.fork.name,
        "letter_box": detector.model.preprocessor.letter_box,
        "half": detector.backend.half,
        # The next keys are omitted at their defaults, so that older histories stay comparable.
        **detector.non_default_options,
        **({"names": model_names} if has_other_names else {}),
        **({"rename": dict(rename)} if rename else {}),
        **{name: options[name] for name in _LABEL_OPTIONS if options.get(name)},
        "cfg_sha256": _hash_network(evaluator.model.network),
        "labels_sha256": _hash_truth(truth),
    }


def _hash_network(network: Network) -> str:
    """Hash the cfg without comments and training keys, which may change when training resumes."""
    sections = []
    for section in (network.net_section, *(layer.section for layer in network.layers)):
        keys = section.entries.keys() - get_training_keys(section.kind)
        values = {key: section.entries[key].value.replace(" ", "") for key in keys}
        sections.append([section.kind, values])
    return hashlib.sha256(json.dumps(sections, sort_keys=True).encode()).hexdigest()


def _hash_truth(truth: Truth) -> str:
    """Hash the class names, the boxes, and each image's file name and size in bytes."""
    images = []
    for path in truth.image_paths:
        with translate_os_errors(path):
            images.append([PurePath(path).name, filesystem.get_size(path)])
    digest = hashlib.sha256(json.dumps([list(truth.class_names), images]).encode())
    for column in (truth.image, truth.class_id, truth.boxes, truth.difficult, truth.crowd):
        if column is not None:
            digest.update(column.tobytes())
    return digest.hexdigest()
