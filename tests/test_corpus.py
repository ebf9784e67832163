"""Trained models and real photos, against the reports that both Darknet forks printed."""

import json
import os
from pathlib import Path

import pytest
from support.engines import (
    CUDA_VARIANTS,
    parametrize_all_engines,
    parametrize_engines,
    use_engine_variant,
)

import darkmap
from darkmap.checking.agreement import compare_report
from darkmap.checking.log import parse_log

pytestmark = pytest.mark.inference

CORPUS = os.environ.get("DARKMAP_CORPUS")
CASES = json.loads(Path(CORPUS, "expected/cases.json").read_text()) if CORPUS else [{"name": ""}]
parametrize_cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def find_differences(corpus, case, engine, monkeypatch, **options):
    """Run `case` on the variant `engine`, and return its differences from Darknet's report."""
    monkeypatch.chdir(corpus / case["folder"])
    paths, flags = case["args"][:3], case["args"][3:]
    for flag, value in zip(flags[::2], flags[1::2], strict=True):
        options[flag.removeprefix("-")] = json.loads(value)
    with use_engine_variant(engine) as backend:
        hardware = {"engine": backend.engine, "device": backend.device}
        result = darkmap.evaluate(*paths, fork=case["fork"], **hardware, **options)
    assert {name: result.run[name] for name in hardware} == hardware
    [report] = parse_log((corpus / "expected" / f"{case['name']}.txt").read_text())
    return compare_report(report, result).differences


@parametrize_cases
@parametrize_all_engines
def test_result_agrees_with_darknet(corpus, case, engine, monkeypatch):
    assert find_differences(corpus, case, engine, monkeypatch) == []


@parametrize_cases
@parametrize_engines(CUDA_VARIANTS)
@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_cuda_result_agrees_at_any_batch_size(corpus, case, engine, batch_size, monkeypatch):
    assert find_differences(corpus, case, engine, monkeypatch, batch=batch_size) == []
