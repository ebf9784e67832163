"""Write one scene as each supported tool exports it, without darkmap's own writers.

A scene is a list of `SceneImage`. Each exporter writes it below `set/` as the validation split.
One that has splits also writes a different training split, which must not be evaluated.
"""

import io
import json
import posixpath
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from darkmap import Detections, Truth
from support.datasets import write_files

CLASS_NAMES = ["zebra", "ant", "traffic light"]  # not in alphabetical order
YAML_NAMES = f"names: {json.dumps(CLASS_NAMES)}\n"


class LabeledImage(NamedTuple):
    stem: str
    width: int
    height: int
    objects: list  # of a class id and xyxy corners


TRAINING_IMAGES = [LabeledImage("000", 40, 30, [(0, (1.0, 2.0, 11.0, 22.0))])]


def make_annotated_images(seed):
    """Return a scene that has every class and one background image, and noisy detections."""
    generator = np.random.default_rng(seed)
    annotated_images, rows = [], []
    for image in range(generator.integers(3, 7)):
        width, height = generator.integers(40, 200, 2).tolist()
        class_ids = [0, 1, 2] if image == 0 else generator.integers(0, 3, image * (image != 1))
        objects = []
        for class_id in class_ids:
            start = generator.uniform(0.02, 0.5, 2) * (width, height)
            size = generator.uniform(0.15, 0.45, 2) * (width, height)
            objects.append((int(class_id), tuple(np.append(start, start + size).round(2).tolist())))
            for noise in (0.03, 0.15):
                corners = objects[-1][1] + noise * np.tile(size, 2) * generator.uniform(-1, 1, 4)
                rows.append((image, class_id, corners, generator.uniform(0.01, 1)))
        rows.append((image, generator.integers(3), (5, 5, 20, 20), generator.uniform(0.01, 1)))
        annotated_images.append(LabeledImage(f"{image:03}", width, height, objects))
    return annotated_images, Detections(*map(np.array, zip(*rows, strict=True)))


def make_truth(annotated_images):
    rows = [(index, *row) for index, image in enumerate(annotated_images) for row in image.objects]
    return Truth(
        *map(np.array, zip(*rows, strict=True)),
        class_names=CLASS_NAMES,
        image_names=[f"{image.stem}.png" for image in annotated_images],
        image_sizes=np.array([(image.width, image.height) for image in annotated_images], float),
    )


@cache
def encode_blank_image(width, height):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return file.getvalue()


def write_images(directory, annotated_images):
    images = {
        f"{directory}/{i.stem}.png": encode_blank_image(i.width, i.height) for i in annotated_images
    }
    write_files(images)


def write_per_image(directory, suffix, annotated_images, format_file):
    write_files(
        {f"{directory}/{image.stem}{suffix}": format_file(image) for image in annotated_images}
    )


def iterate_splits(annotated_images, validation_name="valid", training_name="train"):
    return (validation_name, annotated_images), (training_name, TRAINING_IMAGES)


def format_list(pattern, annotated_images):
    return "".join(pattern.format(image.stem) + "\n" for image in annotated_images)


def format_yolo(image, shape="box", suffix=""):
    text = ""
    for class_id, corners in image.objects:
        left, top, right, bottom = np.divide(corners, (image.width, image.height) * 2).tolist()
        numbers = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        if shape == "polygon":
            numbers = left, top, right, top, (left + right) / 2, bottom
        text += f"{class_id} {' '.join(f'{number:.6f}' for number in numbers)}{suffix}\n"
    return text


def format_voc(image, first_pixel=1, header="", object_suffix=""):
    objects = ""
    for class_id, corners in image.objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        box = "".join(f"<{tag}>{value + first_pixel}</{tag}>" for tag, value in tags)
        objects += f"<object><name>{CLASS_NAMES[class_id]}</name><bndbox>{box}</bndbox>"
        objects += f"{object_suffix}</object>\n"
    size = f"<size><width>{image.width}</width><height>{image.height}</height></size>"
    return f"<annotation>{header}{size}\n{objects}</annotation>"


def format_coco(annotated_images, root_categories=()):
    annotations = [
        {"image_id": index, "category_id": class_id + 1, "bbox": [x, y, right - x, bottom - y]}
        for index, image in enumerate(annotated_images)
        for class_id, (x, y, right, bottom) in image.objects
    ]
    images = [
        {"id": index, "file_name": f"{stem}.png", "width": width, "height": height}
        for index, (stem, width, height, _) in enumerate(annotated_images)
    ]
    categories = [
        {"id": id_, "name": name, "supercategory": "things"}
        for id_, name in enumerate(CLASS_NAMES, start=1)
    ]
    content = {"images": images, "categories": [*root_categories, *categories]}
    return json.dumps(content | {"annotations": annotations})


def export_darknet(annotated_images):
    for split, images in iterate_splits(annotated_images):
        write_images(f"set/obj/{split}", images)
        write_per_image(f"set/obj/{split}", ".txt", images, format_yolo)
        write_files({f"set/{split}.txt": format_list(f"/content/set/obj/{split}/{{}}.png", images)})
    data = "classes = 3\ntrain = train.txt\nvalid = valid.txt\nnames = obj.names\n"
    write_files({"set/obj.data": data, "set/obj.names": "\n".join(CLASS_NAMES)})


def export_ultralytics(annotated_images, shape="box", suffix="", extra_yaml=""):
    for split, images in iterate_splits(annotated_images, "val"):
        write_images(f"set/images/{split}", images)
        labelled = [image for image in images if image.objects]
        write_per_image(
            f"set/labels/{split}", ".txt", labelled, lambda i: format_yolo(i, shape, suffix)
        )
    paths = "path: ../datasets/things\ntrain: images/train\nval: images/val\n"
    write_files({"set/things.yaml": paths + YAML_NAMES + extra_yaml})


def export_ultralytics_polygons(annotated_images):
    export_ultralytics(annotated_images, "polygon")


def export_ultralytics_poses(annotated_images):
    export_ultralytics(
        annotated_images, suffix=" 0.9 0.9 2 0 0 0", extra_yaml="kpt_shape: [2, 3]\n"
    )


def export_roboflow_ultralytics(annotated_images):
    for split, images in iterate_splits(annotated_images):
        write_images(f"set/{split}/images", images)
        write_per_image(f"set/{split}/labels", ".txt", images, format_yolo)
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 3\n"
    write_files({"set/data.yaml": paths + YAML_NAMES, "set/README.roboflow.txt": "Exported."})


def export_roboflow_splits(annotated_images, write_annotations):
    for split, images in iterate_splits(annotated_images):
        write_images(f"set/{split}", images)
        write_annotations(f"set/{split}", images)
    write_files({"set/README.dataset.txt": "Things", "set/README.roboflow.txt": "Exported."})


def export_roboflow_darknet(annotated_images):
    def write_annotations(directory, images):
        write_per_image(directory, ".txt", images, format_yolo)
        write_files({f"{directory}/_darknet.labels": "\n".join(CLASS_NAMES)})

    export_roboflow_splits(annotated_images, write_annotations)


def export_roboflow_coco(annotated_images):
    def write_annotations(directory, images):
        content = format_coco(images, [{"id": 0, "name": "things", "supercategory": "none"}])
        write_files({f"{directory}/_annotations.coco.json": content})

    export_roboflow_splits(annotated_images, write_annotations)


def export_roboflow_voc(annotated_images):
    export_roboflow_splits(
        annotated_images, lambda path, images: write_per_image(path, ".xml", images, format_voc)
    )


def export_roboflow_csv(annotated_images):
    def write_annotations(directory, images):
        table = "filename,width,height,class,xmin,ymin,xmax,ymax\n\n"
        for stem, width, height, objects in images:
            for class_id, corners in objects:
                cells = f"{stem}.png", width, height, CLASS_NAMES[class_id], *corners
                table += ",".join(map(str, cells)) + "\n"
        write_files({f"{directory}/_annotations.csv": table})

    export_roboflow_splits(annotated_images, write_annotations)


def export_coco(annotated_images):
    for split, images in iterate_splits(annotated_images, "val2017", "train2017"):
        write_images(f"set/{split}", images)
        write_files({f"set/annotations/instances_{split}.json": format_coco(images)})
        write_files({f"set/annotations/captions_{split}.json": '{"images": []}'})


def export_voc(annotated_images, root="set/VOCdevkit/VOC2012", format_file=format_voc):
    training_images = [image._replace(stem="training") for image in TRAINING_IMAGES]
    lists = {
        "val": annotated_images,
        "train": training_images,
        "trainval": annotated_images + training_images,
    }
    write_images(f"{root}/JPEGImages", lists["trainval"])
    write_per_image(f"{root}/Annotations", ".xml", lists["trainval"], format_file)
    write_files({f"{root}/ImageSets/Main/{n}.txt": format_list("{}", s) for n, s in lists.items()})


def export_cvat_voc(annotated_images):
    source = "".join(f"<{tag}>Unknown</{tag}>" for tag in ("database", "annotation", "image"))
    rotation = "<attribute><name>rotation</name><value>0.0</value></attribute>"
    header, attributes = f"<source>{source}</source>", f"<attributes>{rotation}</attributes>"
    export_voc(annotated_images, "set", lambda image: format_voc(image, 0, header, attributes))
    write_files({"set/labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\n"})


def export_cvat_darknet(annotated_images):
    data = "classes = 3\n"
    for subset, images in iterate_splits(annotated_images, "Validation", "Train"):
        directory = f"obj_{subset}_data/batch"
        write_images(f"set/{directory}", images)
        write_per_image(f"set/{directory}", ".txt", images, format_yolo)
        write_files({f"set/{subset}.txt": format_list(f"data/{directory}/{{}}.png", images)})
        data += f"{subset} = data/{subset}.txt\n"
    data += "names = data/obj.names\nbackup = backup/\n"
    write_files({"set/obj.data": data, "set/obj.names": "\n".join(CLASS_NAMES)})


def export_cvat_ultralytics_tracks(
    annotated_images, prefix="data/", item_directory="images", suffix=" 7"
):
    settings = YAML_NAMES + "path: .\n"
    for subset, images in iterate_splits(annotated_images, "Validation", "Train"):
        directory = posixpath.join(subset, item_directory, "")
        write_images(f"set/images/{directory}", images)
        write_per_image(
            f"set/labels/{directory}", ".txt", images, lambda i: format_yolo(i, suffix=suffix)
        )
        lines = format_list(f"{prefix}images/{directory}{{}}.png", images)
        write_files({f"set/{subset}.txt": lines})
        settings += f"{subset}: {subset}.txt\n"
    write_files({"set/data.yaml": settings})


def export_datumaro_ultralytics(annotated_images):
    export_cvat_ultralytics_tracks(annotated_images, prefix="./", item_directory="", suffix="")


def export_cvat_coco(annotated_images):
    for subset, images in iterate_splits(annotated_images, "Validation", "Train"):
        write_images(f"set/images/{subset}", images)
        write_files({f"set/annotations/instances_{subset}.json": format_coco(images)})


def export_cvat_xml(annotated_images):
    elements = ""
    for subset, images in iterate_splits(annotated_images, "Validation", "Train"):
        write_images(f"set/images/{subset}", images)
        for stem, width, height, objects in images:
            elements += f'<image name="{stem}.png" subset="{subset}" '
            elements += f'width="{width}" height="{height}">\n'
            for class_id, (a, b, c, d) in objects:
                box = f'box xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"'
                shape = f'polygon points="{a},{b};{c},{b};{a},{d}"' if class_id == 2 else box
                elements += f'<{shape} label="{CLASS_NAMES[class_id]}"/>\n'
            elements += "</image>\n"
    labels = "".join(f"<label><name>{name}</name></label>" for name in CLASS_NAMES)
    meta = f"<meta><project><labels>{labels}</labels></project></meta>"
    write_files({"set/annotations.xml": f"<annotations>{meta}\n{elements}</annotations>"})


def export_label_studio_coco(annotated_images):
    write_images("set/images", annotated_images)
    write_files({"set/result.json": format_coco(annotated_images)})


def export_label_studio_yolo(annotated_images):
    write_images("set/images", annotated_images)
    write_per_image(
        "set/labels", ".txt", [image for image in annotated_images if image.objects], format_yolo
    )
    write_files({"set/classes.txt": "\n".join(CLASS_NAMES), "set/notes.json": '{"info": {}}'})


def export_labelme(annotated_images):
    def format_file(image):
        shapes = [
            {"label": CLASS_NAMES[class_id], "shape_type": "rectangle", "points": [[c, b], [a, d]]}
            for class_id, (a, b, c, d) in image.objects
        ]
        size = {"imageWidth": image.width, "imageHeight": image.height}
        return json.dumps({"shapes": shapes, "imagePath": f"{image.stem}.png"} | size)

    write_images("set", annotated_images)
    write_per_image("set", ".json", annotated_images, format_file)


def export_plain_text(annotated_images):
    def format_file(image):
        rows = ((CLASS_NAMES[class_id], *corners) for class_id, corners in image.objects)
        return "".join(" ".join(map(str, row)) + "\n" for row in rows)

    write_images("set", annotated_images)
    write_per_image("set", ".txt", annotated_images, format_file)


# Each exporter, with the format and the split that darkmap must report for it.
EXPORTS = {
    export_darknet: ("darknet", "valid"),
    export_ultralytics: ("ultralytics", "val"),
    export_ultralytics_polygons: ("ultralytics", "val"),
    export_ultralytics_poses: ("ultralytics", "val"),
    export_roboflow_ultralytics: ("ultralytics", "val"),
    export_roboflow_darknet: ("yolo", "valid"),
    export_roboflow_coco: ("coco", "valid"),
    export_roboflow_voc: ("voc", "valid"),
    export_roboflow_csv: ("roboflow_csv", "valid"),
    export_coco: ("coco", "val2017"),
    export_voc: ("voc", "val"),
    export_cvat_voc: ("voc", "val"),
    export_cvat_darknet: ("darknet", "Validation"),
    export_cvat_ultralytics_tracks: ("ultralytics", "Validation"),
    export_datumaro_ultralytics: ("ultralytics", "Validation"),
    export_cvat_coco: ("coco", "Validation"),
    export_cvat_xml: ("cvat", "Validation"),
    export_label_studio_coco: ("coco", None),
    export_label_studio_yolo: ("yolo", None),
    export_labelme: ("labelme", None),
    export_plain_text: ("text", None),
}
