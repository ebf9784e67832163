"""Writers for the formats that darkmap only reads, each laid out as its exporter does."""

import json
from dataclasses import replace
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from darkmap.formats.text import get_annotation_paths
from darkmap.formats.voc import get_ignored_mask

DATUMARO_SOURCE = (
    "<source><database>Unknown</database><annotation>Unknown</annotation>"
    "<image>Unknown</image></source>"
)


def write_tree(directory, files):
    """Write `files`, which maps relative paths to text, bytes or JSON values, in `directory`."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return Path(directory)


def iterate_images(truth):
    """Yield the name, width, height and (class name, corners) rows of each image of `truth`."""
    truth = truth.to_format("xyxy", truth.image_sizes)
    for index, name in enumerate(truth.image_names):
        rows = truth[truth.image == index]
        names = [truth.class_names[class_id] for class_id in rows.class_id]
        width, height = truth.image_sizes[index].astype(int).tolist()
        yield name, width, height, list(zip(names, rows.boxes.tolist(), strict=True))


def format_voc_object(name, corners, extra_xml=""):
    tags = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    return f"<object><name>{escape(name)}</name><bndbox>{tags}</bndbox>{extra_xml}</object>"


def write_text_truth(directory, truth, box_format="xyxy"):
    boxes = truth.to_format(box_format, truth.image_sizes).boxes.tolist()
    paths = get_annotation_paths(directory, truth, ".txt")
    files = dict.fromkeys((path.name for path in paths), "")
    rows = zip(truth.image, truth.class_id, boxes, get_ignored_mask(truth), strict=True)
    for image, class_id, box, is_difficult in rows:
        fields = truth.class_names[class_id], *map(repr, box), *["difficult"] * int(is_difficult)
        files[paths[image].name] += " ".join(fields) + "\n"
    write_tree(directory, files)


def write_yolo_truth(directory, truth):
    """Write labels and classes.txt, without the ignored objects, which labels cannot flag."""
    class_ids = [str(class_id) for class_id in range(len(truth.class_names))]
    numbered_truth = replace(truth[~get_ignored_mask(truth)], class_names=class_ids)
    write_text_truth(directory, numbered_truth, "yolo")
    write_tree(directory, {"classes.txt": "\n".join(truth.class_names)})


def write_datumaro_voc(directory, truth):
    files = {"labelmap.txt": "# label:color_rgb:parts:actions\n", "ImageSets/Main/default.txt": ""}
    for name, width, height, rows in iterate_images(truth):
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        objects = "".join(format_voc_object(*row) for row in rows)
        stem = name.rpartition(".")[0]
        files[f"Annotations/{stem}.xml"] = (
            f"<annotation>{DATUMARO_SOURCE}{size}{objects}</annotation>"
        )
        files["ImageSets/Main/default.txt"] += f"{stem}\n"
    write_tree(directory, files)


def write_cvat_truth(directory, truth):
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in truth.class_names)
    lines = [f"<annotations><meta><task><labels>{labels}</labels></task></meta>"]
    for name, width, height, rows in iterate_images(truth):
        lines.append(f'<image name={quoteattr(name)} width="{width}" height="{height}">')
        for label, corners in rows:
            box = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*corners)
            lines.append(f"<box label={quoteattr(label)} {box}/>")
        lines.append("</image>")
    write_tree(directory, {"annotations.xml": "\n".join([*lines, "</annotations>"])})


def write_labelme_truth(directory, truth):
    for name, width, height, rows in iterate_images(truth):
        shapes = [
            {"label": label, "points": [corners[:2], corners[2:]], "shape_type": "rectangle"}
            for label, corners in rows
        ]
        document = {"shapes": shapes, "imagePath": Path(name).name}
        document |= {"imageWidth": width, "imageHeight": height}
        write_tree(directory, {Path(name).with_suffix(".json"): document})


def write_roboflow_csv(directory, truth):
    """Write an empty row for a background image, since there are no image files to list."""
    lines = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    for name, width, height, rows in iterate_images(truth):
        for label, corners in rows or [("", [""] * 4)]:
            lines.append(",".join(map(str, [f'"{name}"', width, height, f'"{label}"', *corners])))
    write_tree(directory, {"_annotations.csv": "\n".join(lines)})


def iterate_predictions(detections, truth):
    """Yield each image's name and its (class id, class name, normalized box, score) rows."""
    detections = detections.to_format("yolo", truth.image_sizes)
    for index, name in enumerate(truth.image_names):
        rows = detections[detections.image == index]
        names = [truth.class_names[class_id] for class_id in rows.class_id]
        columns = rows.class_id.tolist(), names, rows.boxes.tolist(), rows.score.tolist()
        yield name, list(zip(*columns, strict=True))


def write_darknet_json(path, detections, truth):
    keys = "center_x", "center_y", "width", "height"
    frames = []
    for frame_id, (image, rows) in enumerate(iterate_predictions(detections, truth), start=1):
        objects = [
            {"class_id": class_id, "name": name, "confidence": score}
            | {"relative_coordinates": dict(zip(keys, box, strict=True))}
            for class_id, name, box, score in rows
        ]
        frames.append({"frame_id": frame_id, "filename": image, "objects": objects})
    Path(path).write_text(json.dumps(frames))


def write_hank_json(path, detections, truth):
    files = []
    for image, rows in iterate_predictions(detections, truth):
        predictions = [
            {
                "all_probabilities": [{"class": class_id, "name": name, "probability": score}],
                "original_point": {"x": x, "y": y},
                "original_size": {"width": width, "height": height},
            }
            for class_id, name, (x, y, width, height), score in rows
        ]
        files.append({"filename": image} | ({"predictions": predictions} if rows else {}))
    Path(path).write_text(json.dumps({"file": files}, indent=4))
