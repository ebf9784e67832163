"""Load a dataset in any format: discover its files, select a split, and find its images."""

from darkmap.datasets.loading import load_dataset, require_images
from darkmap.datasets.training_split import find_training_overlap, load_training_split
from darkmap.formats.dataset import Dataset
from darkmap.formats.dataset_options import DatasetOptions

__all__ = [
    "Dataset",
    "DatasetOptions",
    "find_training_overlap",
    "load_dataset",
    "load_training_split",
    "require_images",
]
