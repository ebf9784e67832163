"""Darknet models: .cfg parsing, .weights reading and translation to an ONNX graph."""
