"""Runners that pass whole tensors to a PyTorch program."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from darkmap.boxes import FloatArray
from darkmap.inference.engines.torch_program import Program
from darkmap.inference.predictor import Backend, ExecutionPlan, Runner
from darkmap.models.graph import Graph
from darkmap.shared_setting import SharedSetting

_THREAD_COUNT = SharedSetting(torch.get_num_threads, torch.set_num_threads)
# The caller may have allowed bfloat16 in place of FP32.
_CPU_PRECISIONS = [
    SharedSetting(
        partial(getattr, operation, "fp32_precision"), partial(setattr, operation, "fp32_precision")
    )
    for operation in (torch.backends.mkldnn.conv, torch.backends.mkldnn.matmul)
]


@contextmanager
def open_torch_runners(
    graph: Graph, backend: Backend, plan: ExecutionPlan
) -> Iterator[list[Runner]]:
    """Load `graph` on the device of `backend`. On the CPU, it uses the threads of `plan`."""
    program = Program(graph, backend.device, backend.half)

    def run_batch(input_batch: FloatArray) -> list[FloatArray]:
        outputs = program.run_forward(torch.from_numpy(input_batch))
        return [output.cpu().numpy() for output in outputs]

    with ExitStack() as stack:
        stack.enter_context(_THREAD_COUNT.override(plan.thread_count // plan.replica_count))
        for precision in _CPU_PRECISIONS:
            stack.enter_context(precision.override("ieee"))
        yield [run_batch] * plan.replica_count
