"""Generate seeded weights for any detector .cfg, scaled so that the network detects boxes.

    python benchmarks/seeded.py yolov4.cfg yolov4.weights photo1.jpg photo2.jpg

With unscaled random weights, activations vanish or overflow within a few dozen layers. These are
calibrated layer by layer on sample images, which should resemble those of the benchmark. The
default gives thousands of detections for each image. For timings, `--candidates 5` gives a few
hundred, as a trained model does.
"""

import argparse
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.files import write_bytes
from darkmap.inference.engines import ENGINES
from darkmap.inference.predictor import Backend, ExecutionPlan
from darkmap.models.darknet.cfg import read_cfg
from darkmap.models.darknet.layers import INPUT_INDEX, Convolution, Head, Layer, Network
from darkmap.models.darknet.model import load_darknet_model
from darkmap.models.darknet.translation import TranslationContext, apply_activation, translate_layer
from darkmap.models.darknet.weights import Parameters, Weights, parse_weights
from darkmap.models.graph import INPUT_NAME, Graph
from darkmap.models.postprocessing import Postprocessing

WEIGHTS_HEADER = struct.pack("<3iQ", 0, 2, 5, 0)
DEFAULT_CANDIDATE_COUNT = 100  # boxes well above the minimum score, for each head and image
PARAMETER_RANGES = {
    "bias": (-0.3, 0.3),
    "scale": (0.7, 1.3),
    "mean": (-0.3, 0.3),
    "variance": (0.5, 1.5),
}

type AffineTransform = tuple[FloatArray, FloatArray]  # a factor and an offset for each channel


def generate_seeded_weights(
    network: Network,
    image_paths: Sequence[str],
    seed: int = 0,
    candidate_count: float = DEFAULT_CANDIDATE_COUNT,
) -> bytearray:
    """Return the contents of a .weights file for `network`, calibrated on `image_paths`."""
    data = bytearray(len(WEIGHTS_HEADER) + 4 * network.weight_count)
    data[: len(WEIGHTS_HEADER)] = WEIGHTS_HEADER
    weights = parse_weights(data, "seeded", network)  # a view, through which `data` is filled
    generator = np.random.default_rng(seed)
    heads_by_source = {head.sources[0]: head for head in network.heads}
    last_consumers = {source: layer.index for layer in network.layers for source in layer.sources}
    outputs = {INPUT_INDEX: _load_batch(network, image_paths)}
    for layer in network.layers:
        parameters = weights.get_raw_parameters(layer)
        _randomize_parameters(parameters, generator)
        inputs = [outputs[source] for source in layer.sources]
        raw = _run_layer(layer, weights, inputs, len(image_paths))
        if isinstance(layer, Convolution) and parameters:
            if head := heads_by_source.get(layer.index):
                factor, offset = _calibrate_head(head, network, raw, candidate_count)
            else:
                factor, offset = _calibrate_hidden_layer(raw)
            _rescale_convolution(parameters, factor, offset)
            raw = raw * factor[:, None, None] + offset[:, None, None]
        outputs[layer.index] = _run_activation(layer, raw)
        outputs = {i: x for i, x in outputs.items() if last_consumers.get(i, -1) > layer.index}
    return data


def _load_batch(network: Network, image_paths: Sequence[str]) -> FloatArray:
    preprocessor = load_darknet_model(network).preprocessor
    batch = np.zeros((len(image_paths), *network.input_shape), np.float32)
    for path, tensor in zip(image_paths, batch, strict=True):
        preprocessor.load_tensor(path, tensor)
    return batch


def _randomize_parameters(parameters: Parameters, generator: np.random.Generator) -> None:
    for name, array in parameters.items():
        bound = (3 / prod(array.shape[1:])) ** 0.5
        low, high = PARAMETER_RANGES.get(name, (-bound, bound))
        generator.random(dtype=np.float32, out=array)
        array *= high - low
        array += low


def _calibrate_hidden_layer(raw: FloatArray) -> AffineTransform:
    """Scale `raw` to unit RMS. Centring each channel as well would amplify rounding errors."""
    channel_count = raw.shape[1]
    return np.full(channel_count, 1 / np.sqrt(np.square(raw).mean())), np.zeros(channel_count)


def _calibrate_head(
    head: Head, network: Network, raw: FloatArray, candidate_count: float
) -> AffineTransform:
    """Aim for boxes about two cells wide, of which `candidate_count` are confident."""
    mean = raw.mean(axis=(0, 2, 3))
    centred = raw - mean[:, None, None]
    standard_deviation, anchor_count = centred.std(), len(head.anchors)
    z_scores = centred.reshape(len(raw), anchor_count, -1, prod(raw.shape[2:])) / standard_deviation
    gain, bias = np.ones(z_scores.shape[1:3]), np.zeros(z_scores.shape[1:3])

    step = 2 if head.section.kind == "Gaussian_yolo" else 1
    sizes, objectness, classes = [2 * step, 3 * step], 4 * step, slice(4 * step + 1, None)
    anchor_unit = head.shape if head.section.kind == "region" else network.input_shape
    target_size = np.minimum(2 / np.array(head.shape.size), 0.4) * anchor_unit.size
    ratio = target_size / np.maximum(head.anchors, 0.1)
    gain[:, sizes] = 0.3
    if head.new_coords:
        bias[:, sizes] = _compute_logit(np.sqrt(ratio).clip(max=1.8) / 2)
    else:
        bias[:, sizes] = np.log(ratio)

    candidate_fraction = min(candidate_count / head.box_count, 0.95)
    gain[:, objectness] = gain[:, classes] = 2
    threshold = np.quantile(z_scores[:, :, objectness], 1 - candidate_fraction)
    bias[:, objectness] = _compute_logit(4 * Postprocessing().min_score) - 2 * threshold
    bias[:, classes] = -2 * np.quantile(z_scores[:, :, classes], 1 - 0.5 / head.class_count)
    factor = gain.ravel() / standard_deviation
    return factor, bias.ravel() - mean * factor


def _compute_logit(probability: FloatArray | float) -> FloatArray:
    return np.asarray(np.log(probability) - np.log1p(-probability))


def _rescale_convolution(parameters: Parameters, factor: FloatArray, offset: FloatArray) -> None:
    """Change `parameters` so that the output is scaled by `factor` and shifted by `offset`."""
    scales = parameters.get("scale", parameters["weights"])
    scales *= factor.astype(np.float32).reshape(-1, *[1] * (scales.ndim - 1))
    parameters["bias"][:] = parameters["bias"] * factor + offset


def _run_layer(
    layer: Layer, weights: Weights, inputs: list[FloatArray], batch_size: int
) -> FloatArray:
    """Compute the output of `layer` before its activation."""
    if not inputs:
        constant = weights.get_raw_parameters(layer)["weights"]
        return np.broadcast_to(constant, (batch_size, *layer.shape))
    shapes = [weights.network.get_output_shape(source) for source in layer.sources]
    parameters = weights.compute_parameters(layer)

    def append_layer(graph: Graph, names: list[str]) -> str:
        context = TranslationContext(graph, batch_size, names, shapes, parameters)
        return translate_layer(layer, context)

    return _run_subgraph(inputs, append_layer)


def _run_activation(layer: Layer, raw: FloatArray) -> FloatArray:
    if layer.activation == "linear" and not layer.blur:
        return raw
    return _run_subgraph([raw], lambda graph, names: apply_activation(layer, graph, names[0]))


def _run_subgraph(
    inputs: list[FloatArray], append_nodes: Callable[[Graph, list[str]], str]
) -> FloatArray:
    """Run the nodes that `append_nodes` adds. `inputs` are packed into the graph's one input."""
    packed = np.concatenate([x.reshape(1, -1, 1, 1) for x in inputs], axis=1, dtype=np.float32)
    graph = Graph(packed.shape)
    spans = pairwise(accumulate((x.size for x in inputs), initial=0))
    names = [
        graph.reshape(graph.slice_channels(INPUT_NAME, *span), *x.shape)
        for span, x in zip(spans, inputs, strict=True)
    ]
    graph.add_output(append_nodes(graph, names), shape=())  # the engine infers the shape
    with ENGINES["opencv"].open_runners(graph, Backend("opencv"), ExecutionPlan()) as (runner,):
        return np.array(runner(packed)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cfg")
    parser.add_argument("weights", help="the file to write")
    parser.add_argument("images", nargs="+", help="two or three are enough")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--candidates", type=float, default=DEFAULT_CANDIDATE_COUNT, help="for each head"
    )
    arguments = parser.parse_args()
    network = read_cfg(arguments.cfg)
    data = generate_seeded_weights(network, arguments.images, arguments.seed, arguments.candidates)
    write_bytes(arguments.weights, bytes(data))


if __name__ == "__main__":
    main()
