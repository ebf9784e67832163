"""Format a watcher's rows and ranking for the terminal."""

from collections.abc import Sequence

from darkmap.terminal import format_table
from darkmap.training.best_weights import BEST_WEIGHTS_FILE
from darkmap.training.chart import format_map_label
from darkmap.training.checkpoint_scores import CheckpointScore
from darkmap.training.ties import TieTest
from darkmap.training.watcher import Watcher


def format_row(row: CheckpointScore, *, is_best: bool) -> str:
    return (
        f"iteration {row.iteration:>6}  {format_map_label(row.settings)} {row.map:7.2%}  "
        f"IoU 0.5 to 0.95 {row.map_50_95:7.2%}  {row.weights}{'  best so far' if is_best else ''}"
    )


def format_ranking(watcher: Watcher) -> str:
    """Format the ranking, the ties and the path of the best weights, or "" without rows."""
    if not watcher.rows:
        return ""
    map_label = format_map_label(watcher.conditions.settings)
    table = [["rank", "iteration", map_label, "0.5 to 0.95", "file"]]
    for rank, row in enumerate(watcher.ranking, start=1):
        file = watcher.find_checkpoint_file(row) or f"({row.weights}, since replaced or removed)"
        table.append(
            [str(rank), str(row.iteration), f"{row.map:.2%}", f"{row.map_50_95:.2%}", file]
        )
    paragraphs = [format_table(table, left_columns=(4,)), _format_ties(watcher.run_tie_tests())]
    if watcher.best_row:
        path = watcher.output_directory / BEST_WEIGHTS_FILE
        paragraphs.append([f"Iteration {watcher.best_row.iteration} is kept as {path}"])
    return "".join(f"{line}\n" for lines in paragraphs if lines for line in ("", *lines))


def _format_ties(tests: Sequence[TieTest]) -> list[str]:
    missing = [test for test in tests if test.difference is None]
    inconclusive = [test for test in tests if test.difference and test.difference.low is None]
    tied = [test for test in tests if test.is_tied and test not in inconclusive]
    tests_by_message = {
        "Not significantly different from the best (95 % interval)": tied,
        "Too few independent images to test against the best": inconclusive,
        "No saved bootstrap data to test against the best": missing,
    }
    lines = [
        f"{message}: {_format_iterations(matching_tests)}."
        for message, matching_tests in tests_by_message.items()
        if matching_tests
    ]
    if not tied and any(test.is_tied is False for test in tests):
        remainder_description = "the others that were tested" if lines else "all the others"
        lines.insert(
            0, f"The best is significantly better than {remainder_description} (95 % interval)."
        )
    if units := next((t.units for t in tests if t.units and t.units.kind != "images"), None):
        lines.append(units.describe())
    return lines


def _format_iterations(tests: Sequence[TieTest]) -> str:
    noun = "iteration" if len(tests) == 1 else "iterations"
    return f"{noun} {', '.join(str(test.row.iteration) for test in tests)}"
