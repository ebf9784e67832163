"""Comparison of an export's mAP with the original's, on a dataset."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from darkmap.errors import DarkmapError
from darkmap.evaluation import evaluate_source, load_inputs
from darkmap.exporting.result import Verification
from darkmap.files import StrPath, write_bytes
from darkmap.formats.dataset_options import DatasetOptions
from darkmap.options import Flag, select_options
from darkmap.sources.base import Options

MAX_MAP_DIFFERENCE = 0.001


class VerificationOptions(DatasetOptions, total=False):
    """The options that apply only to the evaluation of `verify`."""

    skip_unreadable: Annotated[bool, Flag("exclude missing and corrupt images, and list them")]
    device: Annotated[str, Flag("the device that runs both models", "auto|cpu|cuda[:N]")]
    engine: Annotated[
        Literal["auto", "opencv", "openvino", "onnxruntime"],
        Flag("the library that runs both models (auto: the fastest installed)"),
    ]
    threads: Annotated[int | None, Flag("the number of CPU cores to use (all available)", "N")]


class Verifier:
    """Validates the dataset `data` before the export is built, then evaluates both models."""

    def __init__(
        self,
        data: StrPath,
        cfg: StrPath,
        weights: StrPath,
        pipeline_options: Options,
        options: Options,
    ) -> None:
        self._options = select_options(options, VerificationOptions)
        self._inputs = load_inputs(
            data, [cfg, weights], {**pipeline_options, **self._options}, expected="model"
        )

    @property
    def input_paths(self) -> Sequence[StrPath]:
        return self._inputs.input_paths

    def compare_map(self, onnx_data: bytes, output: StrPath) -> Verification:
        """Evaluate the original and `onnx_data`. Raise DarkmapError if their mAP differs.

        The export is loaded from a temporary file without the .cfg or the pipeline options, so
        this also verifies its metadata.
        """
        original = evaluate_source(self._inputs, self._inputs.sources[0])
        options = {**self._options, "names": original.run.get("names", ())}
        with TemporaryDirectory() as directory:
            path = Path(directory, Path(output).name)
            write_bytes(path, onnx_data)
            inputs = load_inputs(self._inputs.dataset, [path], options, expected="model")
            exported = evaluate_source(inputs, inputs.sources[0])
        if not abs(exported.map - original.map) <= MAX_MAP_DIFFERENCE:
            raise DarkmapError(
                f"not written: its mAP is {exported.map:.6f}, and the original's is "
                f"{original.map:.6f}; the limit for the difference is {MAX_MAP_DIFFERENCE:g}",
                kind="export_mismatch",
                file=output,
            )
        return Verification(original.map, exported.map, original.run["images"])
