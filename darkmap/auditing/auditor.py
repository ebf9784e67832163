"""`audit`: run every check on a dataset, and select the findings to list."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from darkmap.auditing.findings import Finding, sort_findings
from darkmap.auditing.identity import assign_ids
from darkmap.auditing.image_checks import ImageChecker
from darkmap.auditing.label_checks import LabelChecker
from darkmap.auditing.leaks import compute_leak_effect
from darkmap.auditing.options import DEFAULT_MIN_CERTAINTY, AuditOptions
from darkmap.auditing.result import Audit
from darkmap.auditing.review import read_review, remove_rejected
from darkmap.auditing.sources import (
    CFG_OPTION_NAMES,
    describe_sources,
    get_network_input,
    split_source_arguments,
)
from darkmap.auditing.splits import Split, collect_splits
from darkmap.auditing.transaction import find_pending_backups, get_backup_root
from darkmap.datasets import load_dataset
from darkmap.errors import DarkmapError, ProblemList, get_logger
from darkmap.evaluation import load_inputs, score_output
from darkmap.files import StrPath, is_path
from darkmap.inference.options import resolve_thread_count, validate_fraction
from darkmap.options import get_option_names, reject_inapplicable_options, reject_unknown_options
from darkmap.result import Result
from darkmap.scoring.options import ProtocolSettings
from darkmap.sources.base import ProgressCallback
from darkmap.sources.validation import get_dataset_layout_options

log = get_logger(__name__)


class Auditor:
    """Reads and validates everything but the images, so that errors precede the slow work."""

    def __init__(
        self, data: StrPath, source_arguments: Sequence[object], options: Mapping[str, Any]
    ) -> None:
        if not is_path(data):
            message = f"`data` must be the path of a dataset; found {type(data).__name__}"
            raise DarkmapError(message, kind="invalid_argument")
        self._thread_count = resolve_thread_count(options.get("threads"))
        min_certainty = options.get("min_certainty")
        self._min_certainty = validate_fraction(
            "min_certainty", DEFAULT_MIN_CERTAINTY if min_certainty is None else min_certainty, 0, 1
        )
        baseline = options.get("baseline")
        self._dismissed = [] if baseline is None else read_review(baseline).rejected
        cfg, specs = split_source_arguments(source_arguments)
        if not specs:
            names = get_option_names(ProtocolSettings) | {"protocol"}
            reject_inapplicable_options(options, names, "needs a model or saved detections")
        if not any(spec.kind.is_model for spec in specs):
            reason = "needs a model; `audit` reports missing and corrupt images as findings"
            reject_inapplicable_options(options, ["skip_unreadable"], reason)

        # Missing images and contradictory image sizes are findings, so neither may stop the audit.
        options, problems = {**options}, ProblemList()
        dataset = load_dataset(data, options | {"skip_unreadable": False}, problems=problems)
        for backup in find_pending_backups(get_backup_root(dataset)):
            log.warning(f"{backup}: `darkmap fix --in-place` was interrupted; run it again")
        self._splits, self._training_error = collect_splits(data, dataset, problems, options)
        options["image_sizes_from"] = options.get("image_sizes_from") or "labels"
        audit_option_names = ["threads", "fork", *(CFG_OPTION_NAMES if cfg else ())]
        audit_option_names += get_dataset_layout_options(dataset)
        self._inputs = load_inputs(dataset, specs, options, extra_options=audit_option_names)
        self._source = next(iter(self._inputs.sources), None)
        self._network_input = get_network_input(cfg, self._source, options)
        self._run = {"data": str(data), **describe_sources(cfg, specs), **_describe_run(options)}

        split_files = (file for split in self._splits[1:] for file in split.list_files())
        named_files = filter(is_path, (cfg, baseline, options.get("train")))
        self.input_paths = [*self._inputs.input_paths, *split_files, *named_files]

    @property
    def image_count(self) -> int:
        """The total that `run_checks` reports to its `progress`."""
        paths = {path for split in self._splits for path in split.truth.image_paths}
        return len(paths) + self._inputs.image_count

    def run_checks(self, progress: ProgressCallback = None) -> Audit:
        """Read the images, run any model, and return the findings."""
        image_checker = ImageChecker(self._splits, self._thread_count, progress)
        splits = image_checker.splits
        result = self._score_source(splits[0], progress)
        if result and splits[0].dataset.layouts and len(result.truth) == len(splits[0].truth):
            splits[0] = splits[0].with_boxes(result.truth)  # the detections selected a box layout
        findings = [*self._report_training_error(), *image_checker.check_images()]
        for split in splits:
            network_input = self._network_input
            input_sizes = network_input and network_input.compute_image_sizes(split.image_sizes)
            findings += split.check_files()
            findings += LabelChecker(split).check_labels(
                result if split is splits[0] else None, input_sizes
            )

        keys = {split.role: split.image_keys for split in splits}
        merged = image_checker.add_digests(_merge_findings(findings))
        findings = sort_findings(assign_ids(merged, keys))
        remaining = remove_rejected(findings, self._dismissed, keys)
        hidden_kinds = (item.kind for item in remaining if item.certainty < self._min_certainty)
        return Audit(
            findings=[item for item in remaining if item.certainty >= self._min_certainty],
            min_certainty=self._min_certainty,
            hidden_counts=Counter(hidden_kinds),
            dismissed=self._dismissed,
            dismissed_count=len(findings) - len(remaining),
            map=result.map if result else None,
            leaks=compute_leak_effect(result, remaining) if result else None,
            run=self._run,
            splits=splits,
            input_paths=self.input_paths,
        )

    def _score_source(self, split: Split, progress: ProgressCallback) -> Result | None:
        """Score the source on the readable images of `split`, or return None if there is none."""
        dataset, sizes = self._inputs.dataset, split.measured_sizes
        if sizes is not None and np.isnan(sizes).any():
            dataset = dataset.select_images(np.flatnonzero(np.isfinite(sizes[:, 0])).tolist())
        if self._source is None or not dataset.truth.image_names:
            return None
        output = self._source.read_detections(dataset, progress)
        # Labels that fit another class order better are a finding, not invalid input.
        return score_output(output, self._inputs.protocol, check_class_order=False)

    def _report_training_error(self) -> Iterator[Finding]:
        if self._training_error:
            problem = self._training_error.problems[0]
            message = f"the training split was not checked, nor were leaks: {problem.message}"
            file = problem.file or self._run["data"]
            yield Finding("skipped_check", message, file, problem.line, split="train")


def _describe_run(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the options that `fix` needs to read the same labels."""
    values = {key: options.get(key) for key in ("valid", "train", "fork")}
    if options["image_sizes_from"] == "images":
        values["image_sizes_from"] = "images"
    return {key: str(value) for key, value in values.items() if value is not None}


def _merge_findings(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield one finding for each list entry, and one for a label that is listed twice."""
    first_splits: dict[object, str] = {}
    for finding in sort_findings(findings):
        key: object = finding.kind, finding.location, finding.image, finding.message, finding.box
        if finding.other_image:
            key = finding.split, finding.location, finding.image
        # An XML or JSON file can have several equal labels on one line.
        allows_shared_line = finding.box and not (finding.file or "").lower().endswith(".txt")
        if key not in first_splits or (allows_shared_line and first_splits[key] == finding.split):
            first_splits[key] = finding.split
            yield finding


def audit(
    data: StrPath,
    *model: Any,
    cfg: StrPath | None = None,
    weights: StrPath | None = None,
    detections: Any = None,
    **options: Unpack[AuditOptions],
) -> Audit:
    """Find leaks, corrupt files and label errors, as `darkmap audit` does. No file is changed.

    Parameters
    ----------
    data
        The path of the dataset, in any supported format.
    *model
        A .cfg and a .weights file, an .onnx file, a function from images to boxes, or saved
        detections, to rank the labels that are probably wrong. A .cfg file alone finds the
        objects that are too small for its network.
    cfg, weights
        The two files of a Darknet model, as keywords.
    detections
        In place of a model: saved detections or arrays, as `score` takes them.
    **options
        The options of `darkmap audit`, such as `train`, `valid`, `min_certainty` and `baseline`.

    Examples
    --------
    >>> darkmap.audit("cfg/shapes.data", "cfg/shapes.cfg")
    Audit(errors=0, warnings=0)
    """
    reject_unknown_options(options, AuditOptions)
    arguments = [value for value in (cfg, *model, weights, detections) if value is not None]
    return Auditor(data, arguments, options).run_checks()
