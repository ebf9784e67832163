"""`FixResult`: the result of `fix`, and its text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darkmap.analysis import JSON_HEADER
from darkmap.auditing.findings import SPLIT_TITLES, Finding, format_box
from darkmap.auditing.label_errors import ERROR_KINDS
from darkmap.errors import escape_control_characters, format_count, format_examples

_COUNT_PHRASES = {
    "add_box": ("added", "box"),
    "relabel_box": ("relabeled", "box"),
    "move_box": ("moved", "box"),
    "delete_box": ("deleted", "box"),
    "delete_row": ("deleted", "invalid row"),
    "remove_image": ("removed", "image"),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FixResult:
    """The changes that `fix` made, or would make in a dry run.

    Attributes
    ----------
    changes
        The accepted findings that were applied, at their current locations.
    unapplied
        The accepted findings that need a manual fix.
    model_label_count
        The number of labels whose class or box now comes from a model. They favor that model.
    dataset
        The path of the fixed dataset, or None after a dry run.
    backup
        After a fix in place, the directory with the original files.

    Examples
    --------
    >>> review = darkmap.audit("cfg/shapes.data").to_dict()
    >>> darkmap.fix("cfg/shapes.data", review, dry_run=True)
    FixResult(changes=0, model_label_count=0)
    """

    changes: Sequence[Finding]
    unapplied: Sequence[Finding]
    dataset: Path | None = None
    backup: Path | None = None

    @property
    def model_label_count(self) -> int:
        return sum(
            change.kind in ERROR_KINDS and change.action != "delete_box" for change in self.changes
        )

    @property
    def counts(self) -> dict[str, int]:
        """The number of changes by action."""
        return dict(Counter(change.action or "" for change in self.changes))

    def __repr__(self) -> str:
        return f"FixResult(changes={len(self.changes)}, model_label_count={self.model_label_count})"

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` writes.

        Examples
        --------
        >>> review = darkmap.audit("cfg/shapes.data").to_dict()
        >>> darkmap.fix("cfg/shapes.data", review, dry_run=True).to_dict()["changes"]
        []
        """

        def describe_finding(finding: Finding) -> dict[str, Any]:
            return {key: value for key, value in finding.to_dict().items() if key != "decision"}

        return {
            **JSON_HEADER,
            "dataset": self.dataset and self.dataset.as_posix(),
            "backup": self.backup and self.backup.as_posix(),
            "counts": self.counts,
            "model_label_count": self.model_label_count,
            "changes": [*map(describe_finding, self.changes)],
            "unapplied": [*map(describe_finding, self.unapplied)],
        }


def format_fix_text(result: FixResult) -> Iterator[str]:
    """Yield the lines that `darkmap fix` prints. A dry run lists every change."""
    return map(escape_control_characters, _iterate_lines(result))


def _iterate_lines(result: FixResult) -> Iterator[str]:
    is_dry_run = result.dataset is None
    if is_dry_run:
        yield from (f"{change.location}: {_describe_change(change)}" for change in result.changes)
    phrases = [
        f"{verb} {format_count(result.counts[action], noun)}"
        for action, (verb, noun) in _COUNT_PHRASES.items()
        if action in result.counts
    ]
    summary = ", ".join(phrases) or "made no change, since no accepted finding has an action"
    yield f"Dry run: this would have {summary}." if is_dry_run else f"{summary.capitalize()}."
    if result.model_label_count:
        yield (
            f"Labels taken from the model: {result.model_label_count:,}. They favor that model, so "
            "a higher mAP on the fixed labels does not show that it improved."
        )
    if result.unapplied:
        descriptions = (f"{item.kind} in {item.location}" for item in result.unapplied)
        examples = format_examples(dict.fromkeys(descriptions))
        yield f"Accepted findings that need a manual fix: {len(result.unapplied):,} ({examples})."
    if result.backup:
        yield f"The original files are in {result.backup}."
    elif result.dataset and result.changes:
        yield f"The fixed dataset is {result.dataset}."


def _describe_change(change: Finding) -> str:
    old_label = f"{change.class_name!r} at {format_box(change.box)}"
    new_label = f"{change.suggested_class!r} at {format_box(change.suggested_box)}"
    match change.action:
        case "add_box":
            return f"add {new_label} to {change.image}"
        case "relabel_box":
            return f"relabel {old_label} as {change.suggested_class!r}"
        case "move_box":
            return f"replace {old_label} with {new_label}"
        case "delete_box":
            return f"delete {old_label}"
        case "delete_row":
            return f"delete the row: {change.message}"
    return f"remove {change.image or 'it'} from the {SPLIT_TITLES[change.split]} split"
