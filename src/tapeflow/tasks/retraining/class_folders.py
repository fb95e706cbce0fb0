"""The pictures to train on: whether they suit, and which of them are held out."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeAlias

from tapeflow.core.user_warnings import warn_user
from tapeflow.data.image_dataset import classes_in, split_classes

Classes: TypeAlias = dict[str, list[Path]]

# With fewer, a class is learned poorly and its score is mostly chance.
_FEW_PICTURES = 10


def find_classes(folder: Path) -> Classes:
    """Return the files of each folder in `folder`, by its name."""
    classes = classes_in("train", folder)
    if len(classes) < 2:
        raise ValueError(
            f"train: {folder} has only one class, {next(iter(classes))!r}. A classifier needs two "
            "or more, each in a folder of its own."
        )
    root = folder.expanduser().absolute()
    inner = [
        {path.relative_to(root).parts[1] for path in paths if path.parent.parent != root}
        for paths in classes.values()
    ]
    if len(shared := set.intersection(*inner)) > 1:
        warn_user(
            f"the classes are {_some(classes)}, and each has the folders {_some(sorted(shared))}. "
            f"If those are the classes, train on {folder / next(iter(classes))}."
        )
    return classes


def readable_classes(classes: Classes, is_readable: Callable[[Path], bool]) -> Classes:
    kept = {label: list(filter(is_readable, paths)) for label, paths in classes.items()}
    if empty := [label for label, paths in kept.items() if not paths]:
        raise ValueError(f"train: no picture of {_some(empty)} can be read")
    if few := [label for label, paths in kept.items() if len(paths) < _FEW_PICTURES]:
        warn_user(f"too few pictures to learn well, under {_FEW_PICTURES}, in {_some(few)}")
    return kept


def hold_out(classes: Classes, share: float, seed: int) -> tuple[Classes, Classes]:
    """Return the pictures to train on, and those to validate on."""
    if not share:
        return classes, {label: [] for label in classes}
    kept, held_out = split_classes(classes, share, seed)
    if unchecked := [label for label, paths in held_out.items() if not paths]:
        warn_user(f"nothing is held out of a class with one picture: {_some(unchecked)}")
    return kept, held_out


def _some(names: Collection[str], most: int = 5) -> str:
    shown = ", ".join(map(repr, list(names)[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
