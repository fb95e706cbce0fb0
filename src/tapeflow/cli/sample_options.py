"""The flags that give sizes to sample inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from tapeflow.cli.image_options import parsed_size

if TYPE_CHECKING:
    from tapeflow.tasks.trials import Sizing

ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="[INPUT=]SIZES",
        help="An input's whole shape, such as 1,128 or ids=1,128. Repeat it for several inputs.",
    ),
]


def sizing_from(batch_size: int | None, size: str | None, shapes: list[str] | None) -> Sizing:
    from tapeflow.tasks.trials import Sizing

    picture = None if size is None else parsed_size(size)
    return Sizing(batch_size, picture, dict(map(_parsed_shape, shapes or ())))


def _parsed_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    sizes = listed.lower().strip("()[] ").replace("x", " ").replace(",", " ").split()
    if not all(size.isdecimal() and 0 < int(size) < 2**31 for size in sizes):
        raise ValueError(f"--shape takes sizes of 1 or more, such as ids=1,128, but got {text!r}")
    return name, tuple(map(int, sizes))
