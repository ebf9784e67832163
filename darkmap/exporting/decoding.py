"""Head decoding as ONNX operators, appended to a translated network."""

import numpy as np

from darkmap.models.darknet.layers import Head, Network
from darkmap.models.graph import Graph
from darkmap.models.shapes import Shape

# exp(40) times any real anchor is finite in float32, so an oversized box has finite corners.
_MAX_SIZE_LOGIT = 40.0


def validate_heads(network: Network) -> None:
    """Reject a head of `network` whose decoding `confs` and `boxes` cannot express."""
    for head in network.heads:
        if head.parents:
            raise head.section.create_error(
                "with a tree cannot be exported: Darknet selects one class for each box by "
                "walking the tree, and `confs` holds independent class scores",
                "tree",
                kind="unsupported_head",
            )


def append_decoding(graph: Graph, network: Network) -> None:
    """Replace the raw head outputs of `graph` with `confs` and `boxes`.

    The boxes are ordered by head, row, column and anchor. That is Darknet's order, which breaks
    ties in NMS.
    """
    decoded = [
        _decode_head(graph, raw, head, network.input_shape)
        for raw, head in zip(graph.outputs, network.heads, strict=True)
    ]
    scores, corners = (graph.concat(tensors, axis=1) for tensors in zip(*decoded, strict=True))
    batch_size, box_count = graph.input_shape[0], sum(head.box_count for head in network.heads)
    boxes_shape = (batch_size, box_count, 1, 4)
    graph.replace_outputs(
        {
            "confs": (scores, (batch_size, box_count, network.class_count)),
            "boxes": (graph.reshape(corners, *boxes_shape), boxes_shape),
        }
    )


def _decode_head(graph: Graph, raw: str, head: Head, input_shape: Shape) -> tuple[str, str]:
    """Return the [batch, box, class] scores and the [batch, box, 4] corners of `head`."""
    batch_size, entry_count = graph.input_shape[0], head.shape.channels // len(head.anchors)
    channels_last = graph.add_node("Transpose", raw, perm=[0, 2, 3, 1])
    entries = graph.reshape(channels_last, batch_size, head.box_count, entry_count)

    def select_entries(*indices: int) -> str:
        return graph.concat([graph.slice_axis(entries, 2, i, i + 1) for i in indices], axis=2)

    is_gaussian = head.section.kind == "Gaussian_yolo"
    step = 2 if is_gaussian else 1  # [Gaussian_yolo] follows each coordinate with its uncertainty
    position, size = select_entries(0, step), select_entries(2 * step, 3 * step)
    classes = graph.slice_axis(entries, 2, 4 * step + 1, entry_count)
    scores = _decode_scores(graph, select_entries(4 * step), classes, head)
    if is_gaussian:
        uncertainties = graph.add_node("Sigmoid", select_entries(1, 3, 5, 7))
        uncertainty = graph.add_node("ReduceMean", uncertainties, axes=[2], keepdims=1)
        scores = graph.add_node("Mul", scores, graph.add_node("Sub", [1], uncertainty))
    return scores, _decode_corners(graph, position, size, head, input_shape)


def _decode_scores(graph: Graph, objectness: str, classes: str, head: Head) -> str:
    if head.new_coords:  # the preceding layer has applied the logistic function
        return graph.add_node("Mul", graph.add_node("Relu", objectness), classes)
    objectness = graph.add_node("Sigmoid", objectness)
    if head.min_objectness:
        excess = graph.add_node(
            "Sub", objectness, [np.nextafter(np.float32(head.min_objectness), np.float32(0))]
        )
        mask = graph.add_node("Sign", graph.add_node("Relu", excess))
        objectness = graph.add_node("Mul", objectness, mask)
    if head.section.kind != "region":
        classes = graph.add_node("Sigmoid", classes)
    elif head.softmax:
        classes = graph.add_node("Softmax", classes, axis=2)
    return graph.add_node("Mul", objectness, classes)


def _decode_corners(graph: Graph, position: str, size: str, head: Head, input_shape: Shape) -> str:
    grid_size = np.array(head.shape.size)
    rows, columns, anchor_indices = np.indices((*head.shape[1:], len(head.anchors))).reshape(3, -1)
    anchor_unit = grid_size if head.section.kind == "region" else np.array(input_shape.size)
    anchors = (np.array(head.anchors) / anchor_unit)[None, anchor_indices]
    if head.new_coords:
        size = graph.add_node("Mul", graph.add_node("Mul", size, size), 4 * anchors)
    else:
        position = graph.add_node("Sigmoid", position)
        size = graph.add_node("Clip", size, -np.finfo(np.float32).max, _MAX_SIZE_LOGIT)
        size = graph.add_node("Mul", graph.add_node("Exp", size), anchors)
    cell_offsets = np.column_stack([columns, rows])[None] - (head.scale_x_y - 1) / 2
    position = graph.add_node("Mul", position, (head.scale_x_y / grid_size).reshape(1, 1, 2))
    position = graph.add_node("Add", position, cell_offsets / grid_size)
    corners = [
        graph.add_node("Add", position, graph.add_node("Mul", size, [head.point_shift + offset]))
        for offset in (-0.5, 0.5)
    ]
    return graph.concat(corners, axis=2)
