"""DarknetModel: weights, input size and decoding."""

import pickle

import numpy as np
import pytest

from darkmap.models.darknet.model import load_darknet_model
from darkmap.models.shapes import Size


def test_model_without_weights_has_everything_but_a_graph(shapes):
    model = load_darknet_model(shapes[1])
    assert (model.class_count, model.default_size, model.files) == (3, (128, 96), [shapes[1]])
    with pytest.raises(ValueError, match="no weights"):
        model.build_graph(1)
    assert model.with_weights(shapes[2]).files == [shapes[2], shapes[1]]


def test_input_size_applies_to_graph_preprocessor_and_decoders(shapes):
    original = load_darknet_model(*shapes[1:])
    original.get_decoders(0.005)
    model = original.with_input_size(Size(64, 32))
    graph = model.build_graph(2)
    assert (graph.input_shape, model.preprocessor.shape) == ((2, 3, 32, 64), (3, 32, 64))
    outputs = [np.zeros(graph.output_shapes[name][1:]) for name in graph.outputs]
    box_count = sum(head.box_count for head in model.network.heads)
    assert model.decode_outputs(outputs, 0.005).scores.shape == (3, box_count)
    assert model.default_size == original.input_shape.size


def test_model_can_be_pickled_after_decoding(shapes):
    model = load_darknet_model(*shapes[1:], fork="hank")
    model.get_decoders(0.005)
    assert pickle.loads(pickle.dumps(model)).describe() == model.describe()
