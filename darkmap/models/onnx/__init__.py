"""ONNX files as models: reading, identification of the exporter, and output decoding."""
