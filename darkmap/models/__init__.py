"""Detection models: their preprocessing, computation graph and output decoding."""
