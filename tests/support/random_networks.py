"""Random valid networks, which combine layers in ways that the fixed cases do not."""

from contextlib import suppress

from darkmap import DarkmapError
from darkmap.models.darknet.layers import ACTIVATIONS
from support.networks import (
    format_conv,
    format_net,
    format_pointwise,
    format_section,
    format_yolo,
    parse_network,
)

# A discontinuity or an overflow would amplify rounding differences.
SMOOTH_ACTIVATIONS = [
    name for name in ACTIVATIONS if name != "stair" and not name.startswith("normalize")
]


def generate_layer(generator, index):
    random_choice = generator.choice
    activation = random_choice(
        [
            "linear",
            "leaky",
            "logistic",
            "relu",
            random_choice(SMOOTH_ACTIVATIONS),
            random_choice(SMOOTH_ACTIVATIONS),
        ]
    )
    source_indices = [
        str(max(index - random_choice([1, 1, 2, 2, 3, 4, 6]), 0))
        for _ in range(random_choice([1, 1, 2, 3]))
    ]
    filters, stride = random_choice([1, 3, 4, 6, 8, 8, 16, 16, 32]), random_choice([1, 1, 1, 2])
    window_options = {
        "size": random_choice([1, 2, 3, 3, 5]),
        random_choice(["stride", "stride", "stride_x"]): stride,
    }
    merge_options = {"from": ",".join(source_indices), "activation": activation}
    weight_options = {"weights_type": random_choice(["per_feature", "per_channel"])}
    conv_options = {
        "activation": activation,
        "batch_normalize": random_choice([0, 1]),
        **window_options,
    }
    return random_choice(
        [
            format_conv(filters, **conv_options),
            format_conv(filters, activation=activation, size=random_choice([1, 3])),
            format_conv(
                filters,
                groups=random_choice([2, 4, filters]),
                dilation=random_choice([1, 1, 2]),
                **conv_options,
            ),
            format_conv(
                filters,
                pad=random_choice([0, 1]),
                antialiasing=random_choice([0, 0, 1, 2]),
                **conv_options,
            ),
            format_section(random_choice(["maxpool", "local_avgpool"]), **window_options),
            format_section("maxpool", maxpool_depth=1, out_channels=random_choice([1, 2, 3])),
            format_section("route", layers=",".join(source_indices)),
            format_section(
                "route", layers=",".join(source_indices), groups=2, group_id=random_choice([0, 1])
            ),
            format_section("shortcut", **merge_options),
            format_section(
                "shortcut", **merge_options, **weight_options, weights_normalization="softmax"
            ),
            format_section(random_choice(["sam", "scale_channels"]), **merge_options),
            format_conv(1) + format_section("scale_channels", scale_wh=1, **{"from": -2}),
            format_section("avgpool")
            + format_section("scale_channels", activation=activation, **{"from": -2}),
            format_section(
                "upsample", stride=random_choice([1, 2, -2]), scale=random_choice([1, 0.5])
            ),
            format_section(
                random_choice(["reorg", "reorg3d"]), stride=2, reverse=random_choice([0, 0, 1])
            ),
            format_section("batchnorm"),
            format_section("activation", activation=activation),
            format_pointwise(14)
            + format_yolo()
            + format_section("route", layers=random_choice([-1, -2, -3])),
            random_choice(
                [
                    format_section("connected", output=filters, activation=activation),
                    format_section("implicit", filters=filters),
                    format_section("avgpool"),
                ]
            ),
        ]
    )


def generate_cfg(generator, directory):
    """Generate a .cfg with the random.Random `generator`, skipping layers that do not fit."""
    text = (
        format_net(width=generator.choice([5, 8, 12, 20]), height=generator.choice([4, 7, 12]))
        + format_conv()
    )
    head_text = format_pointwise(14) + format_yolo()
    for _ in range(generator.randint(2, 12)):
        extended_text = text + generate_layer(generator, text.count("[") - 1)
        with suppress(DarkmapError):
            parse_network(extended_text + head_text, directory)
            text = extended_text
    return text + head_text
