"""Run a model on images: engine selection, batching, NMS, tiling and the image cache."""
