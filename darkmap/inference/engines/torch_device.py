"""Queues of work on a PyTorch device. On the CPU, the same calls run synchronously."""

import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from darkmap.inference.engines.torch_program import Program
from darkmap.inference.predictor import Backend
from darkmap.models.graph import Graph

# PyTorch allows one capture at a time, and no device-wide synchronization during it.
CAPTURE_LOCK = threading.RLock()


class DeviceQueue:
    """Runs one replica's forward pass on the CPU `device`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._launch_pass: Callable[[], None] | None = None

    def allocate_host_tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Return a host buffer that the device can copy to and from asynchronously."""
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self.device.type == "cuda")

    def activate_stream(self) -> AbstractContextManager[object]:
        """Return a context in which PyTorch's operations go to this queue."""
        return nullcontext()

    def capture_pass(self, launch_pass: Callable[[], None]) -> None:
        """Make `launch_pass`, whose tensors have fixed shapes, the work of `replay_pass`."""
        self._launch_pass = launch_pass

    def replay_pass(self) -> None:
        """Enqueue the captured pass."""
        assert self._launch_pass
        self._launch_pass()

    def synchronize(self) -> None:
        """Wait until the enqueued work has finished."""

    def close(self) -> None:
        """Release the captured pass."""
        self._launch_pass = None


class CudaQueue(DeviceQueue):
    """Replays the pass as one CUDA graph on its own stream, so that replicas overlap transfers."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream, self._cuda_graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def activate_stream(self) -> AbstractContextManager[object]:
        stream_context: AbstractContextManager[object] = torch.cuda.stream(self._stream)
        return stream_context

    def capture_pass(self, launch_pass: Callable[[], None]) -> None:
        with self.activate_stream():
            launch_pass()  # cuDNN selects its kernels here, which it cannot do during a capture
        mode = "thread_local"  # other threads may use CUDA in the meantime
        with torch.cuda.graph(self._cuda_graph, stream=self._stream, capture_error_mode=mode):
            launch_pass()
        with self.activate_stream():
            self.replay_pass()  # a lack of memory may show only in the first replay
        self.synchronize()

    def replay_pass(self) -> None:
        self._cuda_graph.replay()

    def synchronize(self) -> None:
        self._stream.synchronize()

    def close(self) -> None:
        self._cuda_graph.reset()


@contextmanager
def open_replicas[Replica](
    graph: Graph,
    backend: Backend,
    replica_count: int,
    create_replica: Callable[[Program, DeviceQueue], Replica],
) -> Iterator[tuple[Program, list[Replica]]]:
    """Load `graph` on the device of `backend`, and call `create_replica` `replica_count` times.

    On exit the list of replicas is emptied, and their device memory is released.
    """
    is_cuda = backend.gpu_index is not None
    program = None
    queues: list[DeviceQueue] = []
    replicas: list[Replica] = []
    try:
        with CAPTURE_LOCK, torch.cuda.device(backend.device) if is_cuda else nullcontext():
            program = Program(graph, backend.device, backend.half)
            for _ in range(replica_count):
                queues.append((CudaQueue if is_cuda else DeviceQueue)(program.device))
                replicas.append(create_replica(program, queues[-1]))
        yield program, replicas
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # their local variables hold tensors
        raise
    finally:
        with CAPTURE_LOCK:
            replicas.clear()
            for queue in queues:
                queue.close()
            if program:
                program.release_constants()
            if is_cuda:
                torch.cuda.empty_cache()  # a training process may need the memory
