"""Plant errors in the example dataset, and write reviews of them."""

import json
import shutil
from pathlib import Path

import cv2

import darkmap


def append_lines(path, *lines):
    with Path(path).open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def read_rows(path):
    return Path(path).read_text().splitlines()


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{row}\n" for row in rows))


def duplicate_first_row(path):
    append_lines(path, read_rows(path)[0])


def plant_leak(number):
    """Add a resized copy of the example image `number` to cfg/train.txt."""
    source, copy = f"cfg/shapes/{number:03}", f"cfg/shapes/copy{number}"
    cv2.imwrite(f"{copy}.png", cv2.resize(cv2.imread(f"{source}.jpg"), (200, 200)))
    shutil.copy(f"{source}.txt", f"{copy}.txt")
    append_lines("cfg/train.txt", f"{copy}.png")


def read_tree(directory):
    """Return the contents of every file in `directory`, except for backups."""
    paths = (path for path in Path(directory).rglob("*") if ".darkmap-backup" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def create_review(data, *sources, decision="accept", **options):
    """Audit `data`, and return its JSON with `decision` on every finding."""
    review = json.loads(json.dumps(darkmap.audit(data, *sources, **options).to_dict()))
    for finding in review["findings"]:
        finding["decision"] = decision
    return review


def write_review(review, path="review.json"):
    Path(path).write_text(json.dumps(review))
    return path
