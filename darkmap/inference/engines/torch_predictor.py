"""A predictor that uploads image bytes, and downloads only the candidates that pass objectness."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from darkmap.boxes import FloatArray
from darkmap.inference.engines.torch_device import CAPTURE_LOCK, DeviceQueue, open_replicas
from darkmap.inference.engines.torch_program import Program
from darkmap.inference.engines.torch_resize import (
    count_staging_bytes,
    pack_images,
    prepare_upload,
    resize_staged_images,
)
from darkmap.inference.image_inputs import ImageInput
from darkmap.inference.predictor import (
    Backend,
    ExecutionPlan,
    ReplicaPool,
    decode_batch,
    translate_engine_errors,
)
from darkmap.models.base import Model
from darkmap.models.darknet._heads import HeadDecoder
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.graph import Dialect, Graph
from darkmap.models.postprocessing import Candidates


class HeadFilter:
    """Downloads the values that `decoder` reads from a batched head of `shape`.

    Those are every objectness value, and the other entries of the candidates that pass. They are
    placed in a full-size array, so decoding is the same as on the CPU.
    """

    def __init__(self, decoder: HeadDecoder, shape: Sequence[int], queue: DeviceQueue) -> None:
        self._decoder, self._shape = decoder, shape
        # A plane is one anchor of one image.
        plane_count, self._cell_count = prod(shape[:2]) // decoder.entry_count, prod(shape[2:])
        self._head = np.zeros((plane_count, decoder.entry_count, self._cell_count), np.float32)
        allocate_floats = partial(queue.allocate_host_tensor, dtype=torch.float32)
        self._host_objectness = allocate_floats([plane_count, self._cell_count])
        self._host_rows = allocate_floats([plane_count * self._cell_count, decoder.entry_count])
        self._device_objectness: Tensor = None
        self._device_rows: Tensor = None
        self._planes = self._cells = np.empty(0, np.intp)

    def launch_filter(self, head: Tensor) -> None:
        """Enqueue the extraction of the objectness of `head`, and of its passing rows."""
        entries = head.view(self._head.shape)
        objectness = entries[:, self._decoder.objectness_index].contiguous()
        self._device_objectness = objectness
        # NaN passes, so that the decoder reports it. A CUDA graph does not allow `nonzero`.
        passing_counts = (~(objectness < self._decoder.min_raw_objectness)).flatten().cumsum(0)
        ranks = torch.arange(1, len(passing_counts) + 1, device=head.device)
        indices = torch.searchsorted(passing_counts, ranks).clamp_(max=len(ranks) - 1)
        self._device_rows = entries[indices // self._cell_count, :, indices % self._cell_count]

    def launch_objectness_download(self) -> None:
        """Enqueue the download of every objectness value, after `launch_filter`."""
        self._host_objectness.copy_(self._device_objectness, non_blocking=True)

    def launch_row_download(self) -> None:
        """Enqueue the download of the passing rows. The objectness must have arrived."""
        objectness = self._host_objectness.numpy()
        self._planes, self._cells = np.nonzero(~(objectness < self._decoder.min_raw_objectness))
        row_count = len(self._cells)
        self._host_rows[:row_count].copy_(self._device_rows[:row_count], non_blocking=True)

    def assemble_head(self) -> FloatArray:
        """Return the head, valid until the next pass. The rows must have arrived."""
        self._head[:, self._decoder.objectness_index] = self._host_objectness.numpy()
        self._head[self._planes, :, self._cells] = self._host_rows.numpy()[: len(self._cells)]
        return self._head.reshape(self._shape)


class Replica:
    """One batch in flight: it resizes, runs `program` and filters on `queue`."""

    def __init__(
        self,
        model: DarknetModel,
        min_score: float,
        batch_size: int,
        program: Program,
        queue: DeviceQueue,
    ) -> None:
        self._preprocessor, self._batch_size = model.preprocessor, batch_size
        self._program, self._queue = program, queue
        self._filters = [
            HeadFilter(decoder, (batch_size, *head.shape), queue)
            for decoder, head in zip(
                model.get_decoders(min_score), model.network.heads, strict=True
            )
        ]
        byte_count = count_staging_bytes(model.preprocessor, batch_size)
        self._host_staging = queue.allocate_host_tensor([byte_count], torch.uint8)
        with queue.activate_stream():
            self._device_staging = torch.zeros(byte_count, dtype=torch.uint8, device=queue.device)
        queue.capture_pass(self._launch_pass)

    def compute_heads(self, images: Sequence[ImageInput]) -> list[FloatArray]:
        """Return the filtered heads for `images`, which come from `prepare_upload`."""
        staging = self._host_staging.numpy()
        byte_count = pack_images(images, self._preprocessor, self._batch_size, staging)
        # Inference mode may write to buffers that were created in either mode.
        with torch.inference_mode(), self._queue.activate_stream():
            source = self._host_staging[:byte_count]
            self._device_staging[:byte_count].copy_(source, non_blocking=True)
            self._queue.replay_pass()
            for head_filter in self._filters:
                head_filter.launch_objectness_download()
            self._queue.synchronize()
            for head_filter in self._filters:
                head_filter.launch_row_download()
            self._queue.synchronize()
        return [head_filter.assemble_head() for head_filter in self._filters]

    def _launch_pass(self) -> None:
        batch = resize_staged_images(self._device_staging, self._preprocessor, self._batch_size)
        for head_filter, head in zip(self._filters, self._program.run_forward(batch), strict=True):
            head_filter.launch_filter(head)


class TorchPredictor:
    """Runs `model` on `replicas` of `program`, whose graph is in `dialect`."""

    def __init__(
        self,
        model: Model,
        min_score: float,
        backend: Backend,
        plan: ExecutionPlan,
        dialect: Dialect,
        program: Program,
        replicas: Sequence[Replica],
    ) -> None:
        self.backend = backend
        self.batch_size, self.worker_count = plan.batch_size, plan.worker_count
        self._model, self._min_score, self._dialect = model, min_score, dialect
        self._program, self._replicas = program, replicas
        self._replica_pool = ReplicaPool(len(replicas))

    def predict_batch(self, images: Sequence[ImageInput]) -> list[Candidates | None]:
        """Return the candidates for each of `images`; see `Predictor`."""
        images = [prepare_upload(image, self._model.preprocessor) for image in images]
        with self._replica_pool.acquire_index() as index:
            with translate_engine_errors(self.backend):
                heads = self._replicas[index].compute_heads(images)
            return decode_batch(self._model, self._min_score, heads, images)

    def replace_weights(self, model: Model) -> None:
        """Overwrite the weights that the replicas read with those of `model`."""
        graph = model.build_graph(self.batch_size, self._dialect)
        assert isinstance(graph, Graph)
        with translate_engine_errors(self.backend), CAPTURE_LOCK:
            self._program.replace_constants(graph)
        self._model = model


@contextmanager
def open_torch_predictor(
    model: DarknetModel, min_score: float, graph: Graph, backend: Backend, plan: ExecutionPlan
) -> Iterator[TorchPredictor]:
    """Load `graph`, built from `model`, on the device of `backend`."""
    create_replica = partial(Replica, model, min_score, plan.batch_size)
    with open_replicas(graph, backend, plan.replica_count, create_replica) as (program, replicas):
        yield TorchPredictor(model, min_score, backend, plan, graph.dialect, program, replicas)
