"""Recognition of the files that users pass in place of a model by mistake."""

from codecs import BOM_UTF8

_DESCRIPTIONS_BY_SIGNATURE = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    b"<": "a web page; download the model again from a direct link",
    b"PK\x03\x04": "a zip archive or a PyTorch model; export a PyTorch model to ONNX first",
}


def identify_non_model_file(header: bytes | bytearray) -> str | None:
    """Describe the file that starts with `header`, or return None if it may be a model."""
    start = header[:64].removeprefix(BOM_UTF8).lstrip()
    for signature, description in _DESCRIPTIONS_BY_SIGNATURE.items():
        if start.startswith(signature):
            return description
    return None
