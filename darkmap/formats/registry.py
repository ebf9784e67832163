"""The FORMATS table. A format's module is imported only when a path could be in that format."""

from importlib import import_module
from typing import NamedTuple, cast

from darkmap.formats.dataset import DatasetFormat


class FormatEntry(NamedTuple):
    title: str  # for messages
    module: str  # in darkmap.formats; it implements DatasetFormat
    suffixes: tuple[str, ...]  # of the files that only this format, or few others, can be in
    lists_images: bool = False  # whether its files give image paths, so that it reads `image_list`
    has_implicit_backgrounds: bool = False  # whether an image without a label file is evaluated
    states_image_sizes: bool = False  # whether its annotations have each image's width and height
    is_fallback: bool = False  # whether it has no marker, so that it is tried last

    def import_format(self) -> DatasetFormat:
        return cast("DatasetFormat", import_module(f"darkmap.formats.{self.module}"))


# In order of precedence, for a directory that has the markers of several.
FORMATS = {
    "ultralytics": FormatEntry("Ultralytics", "ultralytics", (".yaml", ".yml"), lists_images=True),
    "darknet": FormatEntry("Darknet", "darknet_data", (".data",), lists_images=True),
    "voc": FormatEntry("Pascal VOC", "voc", (".xml", ".txt"), states_image_sizes=True),
    "cvat": FormatEntry("CVAT XML", "cvat", (".xml",), states_image_sizes=True),
    "yolo": FormatEntry("YOLO", "yolo", (".txt",), has_implicit_backgrounds=True),
    "coco": FormatEntry("COCO", "coco", (".json",), states_image_sizes=True),
    "labelme": FormatEntry("LabelMe", "labelme", (".json",), states_image_sizes=True),
    "roboflow_csv": FormatEntry("Roboflow CSV", "roboflow_csv", (".csv",), states_image_sizes=True),
    "text": FormatEntry("plain text", "text", (".txt",), is_fallback=True),
}
