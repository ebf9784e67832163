from darkmap.boxes import FloatArray, IndexArray

type _Tokens = list[tuple[bytes, bytes]]
type _Results = tuple[IndexArray, IndexArray, FloatArray, FloatArray, _Tokens, _Tokens]

class ScanError(ValueError): ...

def scan_coco_results(content: bytes) -> _Results:
    """Return the image indices, category indices, boxes and scores of a COCO results array.

    The indices refer to the last two items, which list the distinct images and categories as
    the JSON tokens of an id and a name. The token of an absent name is empty.
    """

def scan_coco_results_file(descriptor: int, size: int) -> _Results:
    """Scan `size` bytes from `descriptor` as `scan_coco_results` does, through a small buffer.

    A read error, or an object above 64 kB, may also raise ScanError. Its offset is meaningless.
    """

def scan_text_rows(
    text: str, column_count: int
) -> tuple[IndexArray, IndexArray, FloatArray, list[bytes]]:
    """Return the line index, label index and numbers of each row, and the distinct labels.

    The last `column_count` fields of a line are its numbers, and the text before them its label.
    """
