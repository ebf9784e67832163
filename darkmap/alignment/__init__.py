"""The alignment of detections with ground truth: class ids, image ids and box layouts.

This is the only package that resolves ambiguity, by these rules:

1. An option, or a statement in a file, is obeyed. The class ids of a model or an array have one
   interpretation.
2. Class ids that are valid under their format's convention are used unchanged. If another
   numbering fits the boxes far better, that is an error.
3. Otherwise, the valid interpretations are listed. If they agree, there is nothing to resolve.
4. Otherwise, overlap may select one that is far ahead, and one line is logged. A class numbering
   needs evidence from two classes, since one confused class is a model's error.
5. Otherwise, an error names the interpretations and their options.
"""

from darkmap.alignment.aligner import Alignment as Alignment
from darkmap.alignment.aligner import align as align
from darkmap.alignment.aligner import uses_box_layout as uses_box_layout
from darkmap.alignment.model_classes import resolve_model_names as resolve_model_names
