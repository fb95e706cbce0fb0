"""Writing a bundle into a folder, which may also hold a user's own files."""

from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path

from tapeflow.core.atomic_write import AtomicWrite
from tapeflow.core.write_turns import turn_to_write
from tapeflow.formats.web.bundle import (
    FIRST_LINE,
    MODULES,
    SCRIPT,
    SHADERS,
    TYPES,
    WORKER,
    shard_name,
)

# Node reads a .js file as the nearest of these says.
_PACKAGE, _AS_MODULES = "package.json", b'{ "type": "module" }\n'


def check_folder(folder: Path) -> None:
    """Raise if a bundle written there would replace a file that no conversion wrote."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, but a compiled model needs a folder")
    script = folder / SCRIPT
    if not (script.is_file() and script.read_bytes().startswith(FIRST_LINE.strip().encode())):
        for name in (SCRIPT, TYPES, WORKER, *MODULES, SHADERS, shard_name(0)):
            if (path := folder / name).exists():
                raise ValueError(f"{path} is not tapeflow's, and would be replaced; move it first")


def write_bundle(folder: Path, files: Mapping[str, bytes]) -> None:
    """Nothing is replaced until all is written. A page that gets a mixture says so."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        files = {_PACKAGE: _AS_MODULES, **files}
    with turn_to_write(folder / SCRIPT) as discard:
        check_folder(folder)
        with AtomicWrite() as write:
            for name, content in files.items():
                with write.replace(folder / name) as file:
                    file.write(content)
        shards = takewhile(Path.exists, (folder / shard_name(n) for n in count()))
        for path in (*shards, folder / SHADERS):
            if path.name not in files and path.exists():
                discard(path)
