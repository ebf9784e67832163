"""Darknet's activations in ONNX. Where its CPU code has a bug, these follow its GPU code."""

from collections.abc import Callable

from darkmap.models.graph import Graph

_CHANNEL_SUM_EPSILON = 0.0001


def _create_leaky_builder(slope: float) -> Callable[[Graph, str], str]:
    return lambda graph, x: graph.add_node("LeakyRelu", x, alpha=slope)


def _apply_affine(graph: Graph, x: str, factor: float, offset: float) -> str:
    return graph.add_node("Add", graph.add_node("Mul", x, [factor]), [offset])


def _apply_clip(graph: Graph, x: str, low: float, high: float) -> str:
    return graph.add_node("Clip", x, low, high)


def _apply_piecewise_linear(
    graph: Graph, x: str, low: float, high: float, inner_slope: float, outer_slope: float
) -> str:
    """Apply `inner_slope` between `low` and `high`, and `outer_slope` outside that range."""
    clipped_term = graph.add_node(
        "Mul", _apply_clip(graph, x, low, high), [inner_slope - outer_slope]
    )
    return graph.add_node("Add", clipped_term, graph.add_node("Mul", x, [outer_slope]))


def _apply_mish(graph: Graph, x: str) -> str:
    if graph.dialect.supports_mish:
        return graph.add_node("Mish", x)
    return graph.add_node("Mul", x, graph.add_node("Tanh", graph.add_node("Softplus", x)))


def _apply_hard_mish(graph: Graph, x: str) -> str:
    return graph.add_node("Mul", x, _apply_clip(graph, _apply_affine(graph, x, 0.5, 1), 0, 1))


def _apply_gelu(graph: Graph, x: str) -> str:
    # (1 + tanh(u)) / 2 is the logistic of 2u.
    logit = graph.add_node(
        "Mul", x, _apply_affine(graph, graph.add_node("Mul", x, x), 2 * 0.035677, 2 * 0.797885)
    )
    return graph.add_node("Mul", x, graph.add_node("Sigmoid", logit))


def _apply_selu(graph: Graph, x: str) -> str:
    return graph.add_node("Mul", graph.add_node("Elu", x, alpha=1.6732), [1.0507])


def _apply_stair(graph: Graph, x: str) -> str:
    step = graph.add_node("Floor", graph.add_node("Mul", x, [0.5]))
    return graph.add_node(
        "Add",
        step,
        graph.add_node("Relu", graph.add_node("Add", x, _apply_affine(graph, step, -2, -1))),
    )


def _normalize_channels(graph: Graph, x: str) -> str:
    total = graph.add_node("ReduceSum", x, graph.add_integers([1]), keepdims=1)
    return graph.add_node("Div", x, graph.add_node("Add", total, [_CHANNEL_SUM_EPSILON]))


def _apply_stable_softmax(graph: Graph, x: str) -> str:
    shifted = graph.add_node("Sub", x, graph.add_node("ReduceMax", x, axes=[1], keepdims=1))
    return _normalize_channels(graph, graph.add_node("Exp", shifted))


ACTIVATION_BUILDERS: dict[str, Callable[[Graph, str], str]] = {
    "linear": lambda graph, x: x,
    "leaky": _create_leaky_builder(0.1),
    "revleaky": _create_leaky_builder(0.1),
    "relie": _create_leaky_builder(0.01),
    "relu": lambda graph, x: graph.add_node("Relu", x),
    "relu6": lambda graph, x: _apply_clip(graph, x, 0, 6),
    "ramp": lambda graph, x: graph.add_node(
        "Add", graph.add_node("Relu", x), graph.add_node("Mul", x, [0.1])
    ),
    "logistic": lambda graph, x: graph.add_node("Sigmoid", x),
    "loggy": lambda graph, x: _apply_affine(graph, graph.add_node("Sigmoid", x), 2, -1),
    "tanh": lambda graph, x: graph.add_node("Tanh", x),
    "swish": lambda graph, x: graph.add_node("Mul", x, graph.add_node("Sigmoid", x)),
    "mish": _apply_mish,
    "hard_mish": _apply_hard_mish,
    "gelu": _apply_gelu,
    "elu": lambda graph, x: graph.add_node("Elu", x, alpha=1.0),
    "selu": _apply_selu,
    "hardtan": lambda graph, x: _apply_clip(graph, x, -1, 1),
    "lhtan": lambda graph, x: _apply_piecewise_linear(graph, x, 0, 1, 1, 0.001),
    "plse": lambda graph, x: graph.add_node(
        "Add", _apply_piecewise_linear(graph, x, -4, 4, 0.125, 0.01), [0.5]
    ),
    "stair": _apply_stair,
    "normalize_channels": lambda graph, x: _normalize_channels(graph, graph.add_node("Relu", x)),
    "normalize_channels_softmax": lambda graph, x: _normalize_channels(
        graph, graph.add_node("Exp", x)
    ),
    "normalize_channels_softmax_maxval": _apply_stable_softmax,
}
