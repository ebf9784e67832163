"""The division of cores and memory among replicas."""

from types import SimpleNamespace

import pytest
from support.layer_cases import format_network
from support.networks import format_conv, parse_network

from darkmap import DarkmapError
from darkmap.inference import planning
from darkmap.inference.planning import plan_execution, select_batch_size
from darkmap.inference.predictor import Backend
from darkmap.models.darknet.model import load_darknet_model
from darkmap.models.graph import Dialect

CPU, GPU = Backend("opencv"), Backend("torch", gpu_index=0)
MEGABYTE = 1 << 20


def mock_model(multiply_adds, fixed_batch_size=None):
    return SimpleNamespace(
        path="net.weights",
        multiply_adds=multiply_adds,
        peak_activation_count=10**6,
        fixed_batch_size=fixed_batch_size,
    )


LIGHT_MODEL, HEAVY_MODEL = mock_model(10**7), mock_model(10**11)


@pytest.fixture
def plan_counts(monkeypatch):
    """Return a function that gives a plan's worker, replica and thread counts."""

    def get_counts(
        model, replica_mb, backend=CPU, *, cores=16, batch_size=1, views=400, available_mb=65536
    ):
        monkeypatch.setattr(planning, "get_available_memory", lambda: available_mb * MEGABYTE)
        plan = plan_execution(
            model,
            backend,
            replica_bytes=replica_mb * MEGABYTE,
            thread_count=cores,
            batch_size=batch_size,
            view_count=views,
        )
        return plan.worker_count, plan.replica_count, plan.thread_count

    return get_counts


def test_every_core_gets_a_replica(plan_counts):
    assert plan_counts(LIGHT_MODEL, 1) == plan_counts(HEAVY_MODEL, 600) == (16, 16, 16)


def test_threads_use_the_cores_that_memory_or_few_images_leave(plan_counts):
    assert plan_counts(HEAVY_MODEL, 600, views=3) == (3, 3, 16)
    assert plan_counts(LIGHT_MODEL, 1, batch_size=4, views=9) == (3, 3, 3)
    assert plan_counts(HEAVY_MODEL, 2048, cores=2) == (2, 1, 2)
    assert plan_counts(HEAVY_MODEL, 600, available_mb=4096) == (16, 4, 16)


def test_cpu_batches_only_the_smallest_networks():
    assert select_batch_size(LIGHT_MODEL, CPU, Dialect(), 4, 100) == 4
    assert select_batch_size(HEAVY_MODEL, CPU, Dialect(), 4, 100) == 1
    assert select_batch_size(HEAVY_MODEL, GPU, Dialect(), 4, 100) == 4


@pytest.mark.parametrize(
    ("side", "views_per_thread", "expected"), [(13, 100, 4), (13, 9, 3), (13, 1, 1), (104, 100, 1)]
)
def test_custom_layers_on_small_feature_maps_use_batches(
    tmp_path, side, views_per_thread, expected
):
    network = parse_network(format_network(format_conv(), width=side, height=side), tmp_path)
    model, dialect = load_darknet_model(network), Dialect(custom_layers=frozenset({1}))
    assert select_batch_size(model, CPU, dialect, 4, views_per_thread) == expected


def test_batches_for_custom_layers_respect_a_memory_limit(tmp_path):
    layers = format_conv(stride=16), format_conv(stride=16), format_conv()
    network = parse_network(format_network(*layers, width=3328, height=3328), tmp_path)
    dialect = Dialect(custom_layers=frozenset({3}))
    assert network.get_output_shape(3).width == 13
    assert select_batch_size(load_darknet_model(network), CPU, dialect, 4, 100) == 1


def test_fixed_batch_size_overrides_the_option():
    assert select_batch_size(mock_model(10**11, fixed_batch_size=3), CPU, Dialect(), 1, 100) == 3


def test_gpu_has_several_batches_in_flight(plan_counts):
    assert plan_counts(HEAVY_MODEL, 0, GPU, batch_size=4)[:2] == (20, 4)
    assert plan_counts(HEAVY_MODEL, 0, GPU, batch_size=1)[:2] == (17, 1)


def test_model_that_exceeds_the_available_memory_is_rejected(plan_counts):
    with pytest.raises(DarkmapError, match="100 MB") as raised:
        plan_counts(HEAVY_MODEL, 600, available_mb=100)
    assert raised.value.kind == "limit_exceeded"
