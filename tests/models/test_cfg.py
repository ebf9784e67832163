"""Parsing of .cfg files: valid syntax, errors, limits and warnings."""

import re
import tracemalloc
from pathlib import Path

import pytest
from support.layer_cases import (
    TREE,
    format_headless_network,
    format_maxpool,
    format_network,
    format_region_head,
    format_route,
    format_shortcut,
)
from support.networks import (
    format_conv,
    format_head,
    format_net,
    format_pointwise,
    format_section,
    format_yolo,
    parse_network,
)

from darkmap import DarkmapError
from darkmap.models.darknet.cfg import read_cfg, resize_network
from darkmap.models.shapes import Shape, Size

EXAMPLE_CFG = Path(__file__).parents[2] / "cfg" / "shapes.cfg"
LARGE_SIZE = {"width": 2048, "height": 2048}


@pytest.fixture
def parse_cfg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: parse_network(text, Path())


def get_parsed_values(network):
    """Return every parsed value of `network` except the line numbers."""
    layers = [(type(layer), vars(layer) | {"section": None}) for layer in network.layers]
    return network.input_shape, network.letter_box, layers


INVALID_CFGS = {
    "starts with [net]; found nothing": "# only a comment\n",
    "starts with [net]; found [convolutional]": format_conv() + format_head(),
    "1: a .cfg starts with [net]; found 'classes=3'": "classes=3\nvalid=list.txt\n",
    "[net] must be the first section": format_network(format_net()),
    "width must be an integer from 2 to 8,192; found none": "[net]\nheight=9\nchannels=3",
    "found only 'Channels', and keys are in lower case": format_network().replace(
        "channels", "Channels"
    ),
    "channels must be 1 or 3; found 2": format_network(channels=2),
    "channels must be an integer from 1 to 3; found 4": format_network(channels=4),
    "is not a detector": format_headless_network(),
    "[Maxpool] is not a Darknet section; did you mean maxpool?": format_network(
        format_section("Maxpool")
    ),
    "[crnn] is recurrent": format_network(format_section("crnn")),
    "[conv_lstm] is recurrent": format_network(format_section("conv_lstm")),
    "[softmax] belongs to a classifier": format_headless_network(format_section("soft")),
    "[detection] is from before YOLOv2": format_headless_network(format_section("detection")),
    "unknown activation, 'leeky'; did you mean leaky?": format_network(
        format_conv(activation="leeky")
    ),
    "unknown nms_kind, 'x'; use one of default, greedynms": format_headless_network(
        format_head(nms_kind="x")
    ),
    "filters must be numeric; found '(classes+5)*3'": format_network(format_conv("(classes+5)*3")),
    "scale must be numeric; found 'nan'": format_network(format_section("upsample", scale="nan")),
    "filters must be an integer from 1 to 1,000,000; found 2.5": format_network(format_conv(2.5)),
    "stride must be an integer from 1 to 128; found 0": format_network(format_conv(stride=0)),
    "layers must be a list of integers; found '-1.5'": format_network(format_route("-1.5")),
    "layers must be numeric; found '-1 -2'": format_network(format_conv(), format_route("-1 -2")),
    "scale_x_y takes one number, with a decimal point": format_headless_network(
        format_head(scale_x_y="1,05")
    ),
    "dontload=1 would run on random weights": format_network(format_conv(dontload=1)),
    "has an empty output for its 13x9x8 input": format_network(format_conv(size=11, pad=0)),
    "groups=3 must divide the 8 input channels and the 9 filters": format_network(
        format_conv(9, groups=3)
    ),
    "groups=4 must divide the 8 input channels and the 6 filters": format_network(
        format_conv(6, groups=4)
    ),
    "11: [convolutional] Darknet misaligns": format_network("\n", format_conv(dilation=2, pad=0)),
    "10: [convolutional] Darknet misaligns": format_network(format_conv(size=1, pad=0, padding=1)),
    "xnor supports neither": format_network(format_conv(xnor=1, dilation=2)),
    "xnor needs a multiple of 32 input channels": format_network(format_conv(xnor=1, stride=2)),
    "shares weights with line 5, which is not a convolution of the same": format_network(
        format_conv(share_index=0)
    ),
    "shares weights with line 10, which": format_network(
        format_maxpool("size=1"), format_conv(share_index=-1)
    ),
    "both maxpool_depth and antialiasing": format_network(
        format_maxpool("maxpool_depth=1 antialiasing=1")
    ),
    "out_channels must be an integer from 1 to 8": format_network(format_maxpool("out_channels=9")),
    "padding must be an integer from 0 to 2": format_network(format_maxpool("size=2 padding=3")),
    "[route] needs layers=": format_network(format_section("route")),
    "is layer 1, and layers names 1, which is not an earlier one": format_network(
        format_route("1")
    ),
    "is layer 1, and from names -2, which is not an earlier one": format_network(
        format_shortcut("-2")
    ),
    "[route] combines 7x5x8 with 13x9x8 from line 5": format_network(
        format_conv(stride=2), format_route("1,0")
    ),
    "[shortcut] combines 7x5x8 with 13x9x8": format_network(
        format_conv(stride=2), format_shortcut("0")
    ),
    "groups must divide 8 channels": format_network(format_route("0", groups=3)),
    "group_id must be an integer from 0 to 1": format_network(
        format_route("0", groups=2, group_id=2)
    ),
    "reads the antialiased layer on line 10": format_network(
        format_conv(stride=2, antialiasing=1), format_route("1")
    ),
    "[sam] needs 13x9x8 from the previous layer": format_network(
        format_conv(4), format_section("sam", "from=0")
    ),
    "[scale_channels] needs 1x1x8": format_network(
        format_conv(), format_section("scale_channels", "from=0")
    ),
    "[upsample] stride=-2 does not divide 13x9x8": format_network(
        format_section("upsample", stride=-2)
    ),
    "[upsample] stride=0 does not divide": format_network(format_section("upsample", stride=0)),
    "[reorg3d] stride=2 does not divide": format_network(format_section("reorg3d", stride=2)),
    "[reorg] stride=3 does not divide": format_network(format_section("reorg", stride=3), width=12),
    "computed incorrectly by Darknet; use [reorg]": format_network(
        format_section("reorg3d", reverse=1)
    ),
    "whose output is not a feature map": format_network(format_region_head()),
    "needs 14 input channels, found 18; set filters=14 on line 11": format_headless_network(
        format_pointwise(18), format_yolo()
    ),
    "has classes=2, but line 16 has 3": format_network(
        format_pointwise(16), format_yolo(classes=3), format_route("0")
    ),
    "mask counts anchors from 0; found -1": format_headless_network(format_head(mask="-1,0")),
    "coords must be an integer from 4 to 4": format_headless_network(format_region_head(coords=5)),
    "lost.tree": format_headless_network(format_region_head(tree="lost.tree")),
}

OVERSIZED_CFGS = {
    "1 MB": format_network("#" * 2**20 + "\n"),
    "5,003 layers; the limit is 5,000": format_network(format_section("empty") * 5000),
    "from 2 to 8,192; found 8193": format_network(width=8193),
    "size must be an integer from 1 to 128": format_network(format_maxpool("size=129")),
    "names 101 layers; the limit is 100": format_network(format_route("0," * 101)),
    "outputs 2048x2048x64 values; the limit is 250,000,000": format_network(
        format_conv(64), **LARGE_SIZE
    ),
    "weights; the limit is 500,000,000": format_network(format_conv(10_000), format_conv(10_000)),
    " weights; the limit is": format_network(
        format_conv(2000), format_conv(2000), format_conv(2000, share_index=2) * 20
    ),
    "values in heads; the limit is": format_headless_network(
        format_head(), format_yolo() * 4, **LARGE_SIZE
    ),
    "values in all layers; the limit is": format_network(format_conv() * 200, **LARGE_SIZE),
    "multiply-adds for each image; the limit is": format_network(
        format_maxpool("size=127") * 20, **LARGE_SIZE
    ),
    "classes must be an integer from 1 to 100,000": format_headless_network(
        format_head(classes=10**9)
    ),
    "num must be an integer from 1 to 1,000": format_headless_network(format_head(num=10**9)),
}

CFGS_WITH_WARNINGS = {
    "15: [convolutional] ignores the key 'strides'; did you mean stride?": format_network(
        format_conv(strides=2), format_conv(strides=2)
    ),
    "15: filters is set twice; as in Darknet, line 11 takes precedence": format_network(
        format_conv(), "filters=4\n"
    ),
    "10: ignoring 'stride 2', which is not key=value": format_network("stride 2\n"),
    "14: read as activation=mish": format_network(format_conv(activation="mish # new")),
    "12: read as activation=linear": format_network(
        format_shortcut("0", activation="linear # the default")
    ),
    "binary is ignored": format_network(format_conv(binary=1)),
    "coordconv is ignored": format_network(format_conv(coordconv=1)),
    "needs 4 numbers in anchors, found 2": format_headless_network(format_head(anchors="1,2")),
    "anchors has no comma in '45  61'": format_headless_network(
        format_head(anchors="1,2,45  61,3")
    ),
    "mask selects anchor 2, but num=2": format_headless_network(format_head(mask="1,2")),
}

ENCODING_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "legacy-comment": lambda text: f"# réseau\n{text}".encode("cp1252"),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "blank-lines": lambda text: text.replace("\n", "\n \n\n").encode(),
    "spaces": lambda text: text.replace("=", " \t= ").replace("\n", " \n  ").encode(),
    "no-break-spaces": lambda text: text.replace("=", "\xa0=\xa0").replace(",", ",\xa0").encode(),
    "trailing-comments": lambda text: text.replace("\n", " # a, b=c\n").encode(),
    "aliases": lambda text: text.replace("[convolutional]", "[ conv ]").encode(),
}


# The other entries of INVALID_CFGS have the kind "invalid_file".
KINDS_BY_PHRASE = {
    "unsupported_layer": (
        *("first section", "not a Darknet section", "recurrent", "classifier", "before YOLOv2"),
        *("dontload", "misaligns", "xnor", "antialiased", "incorrectly", "feature map"),
    ),
    "class_count_mismatch": ("has classes=2",),
    "missing_file": ("lost.tree",),
}


@pytest.mark.parametrize("message", INVALID_CFGS)
def test_invalid_cfg_error_has_kind_file_and_cause(message, parse_cfg):
    with pytest.raises(DarkmapError) as raised:
        parse_cfg(INVALID_CFGS[message])
    kinds = [
        kind
        for kind, phrases in KINDS_BY_PHRASE.items()
        if any(phrase in message for phrase in phrases)
    ]
    assert [raised.value.kind] == (kinds or ["invalid_file"])
    assert raised.value.file == "small.cfg"
    assert message in str(raised.value)


def test_error_line_is_the_line_of_the_key(parse_cfg):
    text = format_network(format_conv(stride=0))
    with pytest.raises(DarkmapError) as raised:
        parse_cfg(text)
    assert text.splitlines()[raised.value.line - 1] == "stride=0"


@pytest.mark.parametrize("message", OVERSIZED_CFGS)
def test_limits_are_enforced_without_large_allocation(message, parse_cfg):
    tracemalloc.start()
    try:
        with pytest.raises(DarkmapError) as raised:
            parse_cfg(OVERSIZED_CFGS[message])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert message in str(raised.value)
    assert peak_bytes < 20 * 2**20


@pytest.mark.parametrize("message", CFGS_WITH_WARNINGS)
def test_warning_is_logged_once(message, parse_cfg, caplog):
    parse_cfg(CFGS_WITH_WARNINGS[message])
    [warning] = caplog.messages
    assert warning.startswith("small.cfg:")
    assert message in warning


@pytest.mark.parametrize("variant", ENCODING_VARIANTS)
def test_encoding_variant_parses_identically(variant, tmp_path):
    (tmp_path / "мой yolo.v4.CFG").write_bytes(ENCODING_VARIANTS[variant](EXAMPLE_CFG.read_text()))
    assert get_parsed_values(read_cfg(tmp_path / "мой yolo.v4.CFG")) == get_parsed_values(
        read_cfg(EXAMPLE_CFG)
    )


def test_first_duplicate_key_takes_precedence(parse_cfg):
    assert parse_cfg(format_network(format_conv(), "filters=4\n")).layers[1].shape == Shape(
        8, 9, 13
    )


def test_every_invalid_head_is_reported(parse_cfg):
    with pytest.raises(DarkmapError) as raised:
        parse_cfg(
            format_headless_network(
                format_head(classes=3), format_route("0"), format_head(classes=3)
            )
        )
    first, second = raised.value.problems
    assert first.message.endswith("set filters=16 on line 11")
    assert second.message.endswith("set filters=16 on line 22")


def test_training_keys_log_no_warning(parse_cfg, caplog):
    parse_cfg(
        format_headless_network(
            format_conv(stopbackward=1), format_head(jitter=0.3), "random=1\nrandom=0\n", mosaic=1
        )
    )
    assert caplog.messages == []


def test_unknown_key_warnings_are_limited(parse_cfg, caplog):
    parse_cfg(format_network(format_conv(**{f"key{i}": 1 for i in range(500)})))
    assert caplog.messages[20:] == ["small.cfg: and 480 more unknown keys"]


def test_out_of_range_anchor_has_zero_size(parse_cfg):
    network = parse_cfg(format_headless_network(format_head(mask="1,2")))
    assert network.heads[0].anchors == ((1.1, 0.4), (0, 0))


def test_multiply_adds_include_shared_weights_and_antialiasing_stride(parse_cfg):
    unshared = parse_cfg(format_network(format_conv(), format_conv())).layers[2]
    shared = parse_cfg(format_network(format_conv(), format_conv(share_index=1))).layers[2]
    assert unshared.multiply_adds == shared.multiply_adds == 13 * 9 * 8 * 8 * 9
    blurred = parse_cfg(format_network(format_conv(stride=3, antialiasing=1), width=12)).layers[1]
    assert blurred.multiply_adds == 12 * 9 * 8 * 8 * 9


def test_tree_path_resolves_relative_to_cfg(tmp_path):
    (tmp_path / "a.tree").write_text(TREE, encoding="utf-16")
    network = parse_network(
        format_headless_network(format_region_head(7, tree="data/a.tree")), tmp_path
    )
    assert network.heads[0].parents == (-1, -1, 0, 0, 1, 2, 2)


@pytest.mark.parametrize(
    ("tree", "location"),
    [("a -1\nb 1\n", ("a.tree", 2)), ("a\nb\n", ("a.tree", 1)), ("a -1\n", ("small.cfg", 19))],
)
def test_invalid_tree_is_rejected(tree, location, parse_cfg):
    Path("a.tree").write_text(tree)
    with pytest.raises(DarkmapError) as raised:
        parse_cfg(format_headless_network(format_region_head(tree="a.tree")))
    assert (raised.value.kind, raised.value.file, raised.value.line) == ("invalid_file", *location)


def test_shipped_cfgs_parse_without_spurious_warnings(corpus, caplog):
    rejected_names, names_with_warnings = set(), set()
    paths = sorted((corpus / "cfg").glob("*.cfg"))
    for path in paths:
        caplog.clear()
        try:
            read_cfg(path)
        except DarkmapError:
            rejected_names.add(path.stem)
        names_with_warnings |= {path.stem for _ in caplog.messages}
    assert len(paths) == 54
    assert rejected_names == {
        "yolov3-tiny_occlusion_track",
        "yolo9000",
    }  # recurrent; its tree is not here
    assert names_with_warnings == {
        "cspx-p7-mish",
        "cspx-p7-mish_hp",
    }  # both have real errors in their anchors


@pytest.mark.parametrize(
    "annotation", [" //edited", "// was 1,2,3", "  (4 x 32)", " px", " /* a, b */", " <- edit", "f"]
)
def test_annotation_may_follow_any_number(annotation, parse_cfg):
    text = EXAMPLE_CFG.read_text()
    assert get_parsed_values(
        parse_cfg(re.sub(r"(?m)(?<=\d)$", annotation, text))
    ) == get_parsed_values(read_cfg(EXAMPLE_CFG))


def test_annotation_may_follow_each_list_item(parse_cfg):
    network = parse_cfg(format_network(format_conv(4), format_route("0(deep),1(shallow)")))
    assert network.layers[2].sources == (0, 1)


def test_annotation_after_choice_is_ignored_with_warning(parse_cfg, caplog):
    assert (
        parse_cfg(format_network(format_conv(activation="mish //new"))).layers[1].activation
        == "mish"
    )
    assert "read as activation=mish" in caplog.text


@pytest.mark.parametrize("value", ["3*(5+3)", "4 * 6", "1 6", "1_6", "8.0.1", "//8"])
def test_arithmetic_and_split_digits_are_rejected(value, parse_cfg):
    with pytest.raises(DarkmapError, match="filters must be numeric"):
        parse_cfg(format_network(format_conv(filters=8).replace("=8", f"={value}")))


def format_pyramid_network(level_count, input_size):
    """Format a feature pyramid, in which the first [route] to fail may not be the deepest."""
    merge = format_section("upsample", stride=2) + format_route("-1,-3")
    stages = (format_conv(stride=2) + merge + format_conv(stride=2)) * level_count
    return format_net(width=input_size, height=input_size) + format_conv() + stages + format_head()


@pytest.mark.parametrize(
    ("level_count", "side", "hint"),
    [
        (5, 400, "32: use 384x384 or 416x416"),
        (6, 416, "64: use 384x384 or 448x448"),
        (7, 100, "128: use 128x128"),
    ],
)
def test_invalid_size_error_suggests_stride_multiples(level_count, side, hint, parse_cfg):
    with pytest.raises(DarkmapError, match=f"multiples of {hint}$"):
        parse_cfg(format_pyramid_network(level_count, side))
    with pytest.raises(DarkmapError, match=f"cannot take the size .* multiples of {hint}$"):
        resize_network(parse_cfg(format_pyramid_network(level_count, 256)), Size(side, side))


def test_size_independent_error_has_no_size_hint(parse_cfg):
    with pytest.raises(DarkmapError, match=r"must be equal$"):
        parse_cfg(format_network(format_conv(stride=2), format_route("1,0")))


def test_resize_network_equals_edited_cfg_without_repeating_warnings(parse_cfg, caplog):
    network = parse_cfg(format_network(format_conv(binary=1, strides=2)))
    caplog.clear()
    resized_network = resize_network(network, Size(20, 10))
    assert not caplog.messages and resized_network.cfg_size == (13, 9)
    assert get_parsed_values(resized_network) == get_parsed_values(
        parse_cfg(format_network(format_conv(binary=1), width=20, height=10))
    )


def test_connected_layer_prevents_resizing(parse_cfg):
    with pytest.raises(DarkmapError, match=r"\[connected\] layer, whose weights fit only 13x9"):
        resize_network(
            parse_cfg(format_network(format_section("connected", output=8))), Size(20, 10)
        )
