"""One small .cfg for each layer type and option, and real Darknet's detections for each.

After adding a case, regenerate the reference with a build of AlexeyAB's Darknet without AVX:

    PYTHONPATH=tests python -m support.layer_cases path/to/darknet
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from darkmap.models.darknet.layers import ACTIVATIONS
from support.networks import (
    format_conv,
    format_head,
    format_net,
    format_pointwise,
    format_section,
    format_yolo,
    generate_weights,
    parse_network,
    write_noise_images,
)

REFERENCE_PATH = Path(__file__).parents[1] / "data" / "layers-darknet.txt"
TREE = "animal -1\nvehicle -1\ncat 0\ndog 0\ncar 1\ntabby 2\nmanx 2\n"
OVERLAPPING_ANCHORS = "5,4,6,5"  # anchors at which most boxes overlap their neighbours


def format_network(*layers, **net_options):
    """Format `layers` between a convolution with 8 filters and a [yolo] head."""
    return format_net(**net_options) + format_conv() + "".join(layers) + format_head()


def format_even_network(*layers):
    return format_network(*layers, width=12, height=18)


def format_headless_network(*layers, **net_options):
    return format_net(**net_options) + format_conv() + "".join(layers)


def format_route(layers, **options):
    return format_section("route", layers=layers, **options)


def format_shortcut(sources, **options):
    return format_section("shortcut", **{"from": sources}, **options)


def format_weighted_shortcut(sources, kind, normalization):
    return format_shortcut(sources, weights_type=kind, weights_normalization=normalization)


def format_maxpool(options):
    return format_section("maxpool", options)


def format_gaussian_head(**options):
    return format_pointwise(22) + format_yolo("Gaussian_yolo", **options)


def format_region_head(classes=2, **options):
    return format_pointwise(2 * (5 + classes)) + format_yolo("region", classes=classes, **options)


SQUEEZE_LAYERS = format_section("avgpool") + format_pointwise(8, activation="logistic")
XNOR_OPTIONS = {"xnor": 1, "batch_normalize": 1}

CONVOLUTION_CASES = {
    "plain": format_network(),
    "defaults": format_network(format_section("conv", "filters=5")),
    "batch-norm": format_network(format_conv(batch_normalize=1)),
    "cbn": format_network(format_conv(6, cbn=1)),
    "dontloadscales": format_network(
        format_conv(batch_normalize=1, dontloadscales=1, activation="hardtan")
    ),
    "no-border": format_network(format_conv(pad=0)),
    "padding": format_network(format_conv(pad=0, padding=2)),
    "size-2": format_network(format_conv(size=2)),
    "size-5": format_network(format_conv(size=5)),
    "stride-2": format_network(format_conv(stride=2)),
    "stride-2-even": format_even_network(format_conv(stride=2)),
    "stride-3-size-1": format_network(format_conv(size=1, stride=3)),
    "stride-x": format_network(format_conv(stride_x=2)),
    "stride-y": format_network(format_conv(stride_y=2)),
    "groups": format_network(format_conv(12, groups=4)),
    "depthwise": format_network(format_conv(groups=8, batch_normalize=1)),
    "depthwise-stride-2": format_even_network(format_conv(groups=8, stride=2)),
    "depthwise-size-5": format_network(format_conv(groups=8, size=5)),
    "depthwise-doubling": format_network(format_conv(16, groups=8)),
    "depthwise-dilation": format_network(format_conv(groups=8, dilation=2)),
    "depthwise-one-row": format_network(format_conv(stride=2), format_conv(groups=8), height=2),
    "dilation": format_network(format_conv(dilation=3)),
    "dilation-stride-2": format_network(format_conv(dilation=2, stride=2)),
    "wide": format_network(format_conv(32), format_conv(32), width=24, height=17),
    "winograd": format_network(
        format_conv(128), format_conv(256), format_conv(256, batch_normalize=1), width=24, height=17
    ),
    "flipped": format_network(format_conv(6, flipped=1)),
    "shared": format_network(
        format_conv(batch_normalize=1), format_conv(batch_normalize=1, share_index=1, dilation=2)
    ),
    "shared-relative": format_network(
        format_conv(), format_conv(share_index=-1, stride=2, activation="tanh")
    ),
    "antialiasing": format_network(format_conv(stride=2, antialiasing=1)),
    "antialiasing-2": format_even_network(format_conv(stride=2, antialiasing=2)),
    "antialiasing-stride-x": format_network(format_conv(stride_x=2, antialiasing=1)),
    "antialiasing-one-column": format_network(
        format_conv(stride=2), format_conv(antialiasing=1), width=2
    ),
    "xnor": format_network(format_conv(**XNOR_OPTIONS)),
    "xnor-32": format_network(format_conv(32), format_conv(**XNOR_OPTIONS)),
    "xnor-32-size-1": format_network(format_conv(32), format_conv(size=1, **XNOR_OPTIONS)),
    "xnor-32-stride-2": format_network(format_conv(32), format_conv(stride=2, **XNOR_OPTIONS)),
    "xnor-twice": format_network(
        format_conv(32, bin_output=1, **XNOR_OPTIONS),
        format_maxpool("stride=2"),
        format_conv(**XNOR_OPTIONS),
    ),
    "bin-output": format_network(format_conv(bin_output=1, **XNOR_OPTIONS)),
    "bin-output-routed": format_network(
        format_conv(6, bin_output=1, **XNOR_OPTIONS), format_route("-1")
    ),
    "connected": format_network(format_section("connected", "output=9 activation=leaky")),
    "connected-twice": format_network(
        format_section("conn", "output=9"), format_section("conn", "output=5")
    ),
    "connected-batch-norm": format_network(
        format_section("connected", "output=9 batch_normalize=1")
    ),
}

POOL_CASES = {
    "maxpool": format_even_network(format_maxpool("size=2 stride=2")),
    "maxpool-odd": format_network(format_maxpool("stride=2")),
    "maxpool-stride-1": format_network(format_maxpool("size=2 stride=1")),
    "maxpool-size-3": format_even_network(format_maxpool("size=3 stride=2")),
    "maxpool-size-4": format_network(format_maxpool("size=4 stride=3")),
    "maxpool-size-1": format_even_network(format_maxpool("size=1 stride=2")),
    "maxpool-no-border": format_network(format_maxpool("size=3 stride=2 padding=0")),
    "maxpool-wide-border": format_network(format_maxpool("size=3 stride=1 padding=4")),
    "maxpool-stride-x": format_network(format_maxpool("size=2 stride_x=2 stride_y=1")),
    "maxpool-pyramid": format_network(
        format_maxpool("size=5"),
        format_route("0"),
        format_maxpool("size=13"),
        format_route("-1,-3,0"),
    ),
    "maxpool-antialiasing": format_network(format_maxpool("size=2 stride=2 antialiasing=1")),
    "maxpool-depth": format_network(format_maxpool("maxpool_depth=1 out_channels=4")),
    "maxpool-depth-1": format_network(format_maxpool("maxpool_depth=1")),
    "maxpool-depth-uneven": format_network(format_maxpool("maxpool_depth=1 out_channels=3")),
    "local-avgpool": format_even_network(format_section("local_avgpool", "size=2 stride=2")),
    "local-avgpool-odd": format_network(format_section("local_avgpool", "size=2 stride=2")),
    "local-avgpool-size-3": format_network(format_section("local_avgpool", "size=3")),
    "local-avgpool-size-4": format_network(format_section("local_avgpool", "size=4 stride_x=2")),
    "avgpool": format_network(format_section("avgpool")),
}

MERGE_CASES = {
    "route": format_network(format_conv(5), format_route("-1,0")),
    "route-repeated": format_network(format_conv(5), format_route("0,1,0")),
    "route-nested": format_network(
        format_conv(), format_route("0,1"), format_conv(4), format_route("-1,-2,1")
    ),
    "route-group": format_network(format_route("-1", groups=2, group_id=1)),
    "route-groups-of-two": format_network(
        format_conv(12), format_route("-1,-2", groups=4, group_id=2)
    ),
    "shortcut": format_network(format_conv(), format_shortcut("-2")),
    "shortcut-linear-branch": format_network(
        format_conv(activation="linear"), format_shortcut("0", activation="leaky")
    ),
    "shortcut-mish": format_network(format_conv(), format_shortcut("0", activation="mish")),
    "shortcut-swish": format_network(format_conv(), format_shortcut("0", activation="swish")),
    "shortcut-itself": format_network(format_conv(activation="linear"), format_shortcut("-1")),
    "shortcut-read-again": format_network(
        format_conv(activation="linear"), format_shortcut("0"), format_route("0,1,2")
    ),
    "shortcut-from-fewer": format_network(
        format_conv(11), format_shortcut("0", activation="leaky")
    ),
    "shortcut-from-more": format_network(format_conv(5), format_shortcut("0")),
    "shortcut-from-three": format_network(
        format_conv(3), format_conv(6), format_conv(6), format_shortcut("0,1,2")
    ),
    "shortcut-per-feature": format_network(
        format_conv(), format_weighted_shortcut("0", "per_feature", "relu")
    ),
    "shortcut-per-layer": format_network(
        format_conv(), format_conv(), format_weighted_shortcut("0,1", "per_layer", "softmax")
    ),
    "shortcut-per-channel": format_network(
        format_conv(), format_weighted_shortcut("0", "per_channel", "softmax")
    ),
    "shortcut-per-channel-uneven": format_network(
        format_conv(3), format_conv(6), format_weighted_shortcut("0,1", "per_channel", "relu")
    ),
    "sam": format_network(format_conv(activation="logistic"), format_section("sam", "from=-2")),
    "sam-activated": format_network(
        format_conv(activation="linear"), format_section("sam", "from=0 activation=tanh")
    ),
    "sam-swish": format_network(
        format_section("activation", "activation=logistic"), format_section("sam", "from=0")
    ),
    "scale-channels": format_network(SQUEEZE_LAYERS, format_section("scale_channels", "from=0")),
    "scale-channels-activated": format_network(
        SQUEEZE_LAYERS, format_section("scale_channels", "from=0 activation=relu")
    ),
    "scale-wh": format_network(
        format_conv(1), format_section("scale_channels", "from=0 scale_wh=1")
    ),
    "implicit": format_network(
        format_section("implicit", "filters=8"), format_section("scale_channels", "from=0")
    ),
    "implicit-added": format_network(
        format_section("avgpool"), format_section("implicit", "filters=8"), format_shortcut("1")
    ),
    "implicit-routed": format_network(
        format_section("avgpool"), format_section("implicit", "filters=3"), format_route("1,2")
    ),
    "implicit-convolved": format_network(
        format_section("implicit", "filters=4"),
        format_pointwise(8),
        format_section("scale_channels", "from=0"),
    ),
    "implicit-atoms": format_network(format_section("implicit", "filters=4 atoms=5")),
}

RESHAPE_CASES = {
    "upsample": format_network(format_section("upsample")),
    "upsample-3-scaled": format_network(
        format_section("upsample", "stride=3 scale=0.5"), width=5, height=7
    ),
    "upsample-1": format_network(format_section("upsample", "stride=1 scale=-1")),
    "upsample-a-point": format_network(
        format_section("avgpool"), format_section("upsample", "stride=4"), format_conv()
    ),
    "upsample-down": format_even_network(format_section("upsample", "stride=-3 scale=0.2")),
    "reorg": format_even_network(format_section("reorg", "stride=2")),
    "reorg-3": format_even_network(format_conv(9), format_section("reorg", "stride=3")),
    "reorg-reverse": format_network(format_section("reorg", "stride=2 reverse=1")),
    "reorg3d": format_even_network(format_section("reorg3d", "stride=2")),
    "reorg3d-first": format_net(width=12) + format_section("reorg3d", "stride=3") + format_head(),
    "batchnorm": format_network(format_section("batchnorm")),
    "batchnorm-after-linear": format_network(
        format_conv(activation="linear"), format_section("batchnorm")
    ),
    "batchnorm-first": format_net() + format_section("batchnorm") + format_conv() + format_head(),
    "activation-layer": format_network(format_section("activation", "activation=tanh")),
    "dropout": format_network(
        format_section("dropout", "probability=0.5"), format_conv(), format_route("-1,-2")
    ),
    "empty": format_network(format_section("empty"), format_conv(6), format_route("-1,-3")),
}

INPUT_CASES = {
    "tall": format_network(width=4, height=21),
    "letterbox": format_network(letter_box=1),
    "letterbox-tall": format_network(letter_box=1, width=10, height=16),
}

HEAD_CASES = {
    "yolo-mask": format_headless_network(
        format_head(num=3, mask="2,0", anchors="0.3,1.2,9,9,1.3,0.5")
    ),
    "yolo-scale-x-y": format_headless_network(format_head(scale_x_y=1.2)),
    "yolo-new-coords": format_headless_network(
        format_pointwise(14, activation="logistic"), format_yolo(new_coords=1, scale_x_y=2)
    ),
    "yolo-few-anchors": format_headless_network(format_head(anchors="0.3,1.2,1.1")),
    "yolo-missing-comma": format_headless_network(format_head(anchors="0.3,1.2,1 2,0.4")),
    "yolo-faint": format_headless_network(
        format_section("upsample", "stride=1 scale=6"), format_head(anchors="0.1,0.1,0.1,0.1")
    ),
    "gaussian": format_headless_network(format_gaussian_head(scale_x_y=1.1)),
    "gaussian-left-top": format_headless_network(format_gaussian_head(yolo_point="left_top")),
    "gaussian-right-bottom": format_headless_network(
        format_gaussian_head(yolo_point="right_bottom")
    ),
    "gaussian-letterbox": format_headless_network(format_gaussian_head(), letter_box=1),
    "region": format_headless_network(format_region_head(3, softmax=1)),
    "region-raw-classes": format_headless_network(format_region_head()),
    "region-classfix": format_headless_network(format_region_head(softmax=1, classfix=-1)),
    "region-tree": format_headless_network(format_region_head(7, softmax=1, tree="small.tree")),
    "region-letterbox": format_headless_network(format_region_head(softmax=1), letter_box=1),
    "nms": format_headless_network(format_head(anchors=OVERLAPPING_ANCHORS)),
    "nms-greedy": format_headless_network(
        format_head(anchors=OVERLAPPING_ANCHORS, nms_kind="greedynms", beta_nms=0.3)
    ),
    "nms-diou": format_headless_network(
        format_head(anchors=OVERLAPPING_ANCHORS, nms_kind="diounms", beta_nms=0.4)
    ),
    "nms-corners": format_headless_network(
        format_gaussian_head(anchors=OVERLAPPING_ANCHORS, nms_kind="cornersnms")
    ),
    "nms-gaussian-diou": format_headless_network(
        format_gaussian_head(anchors=OVERLAPPING_ANCHORS, nms_kind="diounms")
    ),
    "nms-region": format_headless_network(
        format_region_head(anchors=OVERLAPPING_ANCHORS, softmax=1)
    ),
    "nms-of-last-head": format_headless_network(
        format_head(anchors=OVERLAPPING_ANCHORS, nms_kind="diounms"),
        format_route("0"),
        format_head(anchors=OVERLAPPING_ANCHORS),
    ),
    "two-scales": format_network(format_head(), format_route("0"), format_conv(stride=2)),
    "two-kinds": format_network(format_gaussian_head(), format_route("0")),
    "two-heads-one-tensor": format_headless_network(
        format_head(), format_route("-2"), format_yolo(anchors="2,2,0.2,0.2")
    ),
    "head-after-head": format_headless_network(format_head(), format_yolo(anchors="2,2,0.2,0.2")),
    "head-input-read-again": format_network(
        format_head(), format_route("-2"), format_section("activation", "activation=relu")
    ),
    "head-input-added-to": format_headless_network(
        format_conv(14), format_head(), format_route("-2"), format_shortcut("1"), format_yolo()
    ),
    "head-read": format_network(format_head(scale_x_y=1.5)),
    "head-read-new-coords": format_network(
        format_pointwise(14, activation="logistic"), format_yolo(new_coords=1, scale_x_y=2)
    ),
    "head-read-gaussian": format_network(format_gaussian_head(scale_x_y=1.5)),
    "head-on-the-picture": format_net()
    + format_maxpool("size=1")
    + format_route("0,0,0,0")
    + format_yolo(classes=1),
    "head-on-a-constant": format_headless_network(
        format_section("implicit", "filters=14 atoms=3"), format_yolo()
    ),
    "unused-branch": format_network(format_conv(5), format_route("0")),
    "tracking-branch": format_headless_network(
        format_pointwise(4),
        format_route("0"),
        format_head(embedding_layer=1),
        format_route("1"),
        format_section("contrastive", "classes=2 yolo_layer=4"),
    ),
}

CASES = CONVOLUTION_CASES | POOL_CASES | MERGE_CASES | RESHAPE_CASES | INPUT_CASES | HEAD_CASES
# Darknet's CPU code gives only zeros for relu6.
CASES |= {
    name: format_network(format_conv(activation=name)) for name in ACTIVATIONS if name != "relu6"
}


def create_case(name, directory):
    """Return the network of case `name`, its .weights contents and the image paths."""
    (directory / "small.tree").write_text(TREE)
    network = parse_network(CASES[name], directory)
    return (
        network,
        generate_weights(network),
        write_noise_images(directory, network.input_shape.channels),
    )


def compute_fingerprint(image, class_id, boxes, score):
    """Return the detection count, and sums that depend on every image, class, box and score."""
    columns = np.column_stack([np.ones(len(score)), class_id, boxes[:, :2], np.sqrt(boxes[:, 2:])])
    return [len(score), *((image + 1.0) * score) @ columns]


def read_reference_fingerprints():
    rows = [line.split() for line in REFERENCE_PATH.read_text().splitlines() if line[0] != "#"]
    return {name: [float(value) for value in values] for name, *values in rows}


def run_darknet(darknet, name, directory):
    network, weights, image_paths = create_case(name, directory)
    (directory / "small.weights").write_bytes(weights)
    (directory / "small.names").write_text("object\n" * network.class_count)
    (directory / "small.data").write_text("names=small.names\n")
    (directory / "data").symlink_to(darknet.parent / "data")  # it loads its alphabet from there
    files = "small.data small.cfg small.weights"
    subprocess.run(
        [darknet, *f"detector test {files} -thresh 0.005 -dont_show -out detections.json".split()],
        input="\n".join(image_paths).encode(),
        cwd=directory,
        capture_output=True,
        check=False,  # with [empty], it crashes at exit
    )
    rows = np.array(
        [
            [image, box["class_id"], *box["relative_coordinates"].values(), box["confidence"]]
            for image, frame in enumerate(json.loads((directory / "detections.json").read_text()))
            for box in frame["objects"]
        ]
    )
    return compute_fingerprint(rows[:, 0], rows[:, 1], rows[:, 2:6], rows[:, 6])


def write_reference_fingerprints(darknet):
    lines = ["# Fingerprints of Darknet's detections. Written by tests/support/layer_cases.py.\n"]
    for name in CASES:
        with tempfile.TemporaryDirectory() as directory:
            values = run_darknet(darknet, name, Path(directory))
        lines.append(" ".join([name, *(f"{value:.8g}" for value in values)]) + "\n")
    REFERENCE_PATH.write_text("".join(lines))


if __name__ == "__main__":
    write_reference_fingerprints(Path(sys.argv[1]).resolve())
