"""Generated code, kept in memory and on disk."""

import contextlib
import hashlib
import os
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Protocol

import platformdirs

from tapeflow.backends.native.codegen import machine
from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.target import Target
from tapeflow.backends.native.threads import llvm_lock
from tapeflow.compiler.fusion import maths
from tapeflow.core.atomic_write import replacing

MOST_BYTES = 64 << 20
_DIGEST_BYTES, _DISK_BLOCK_BYTES = 32, 4096
# An entry, or its draft. TAPEFLOW_CACHE_DIR may hold other files, which are never deleted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")
# By folder, the bytes that this process may write before it measures the folder again.
_allowances: dict[Path, int] = {}


class Generator(Protocol):
    """A function's description. Its `repr` must hold all that its code depends on."""

    def __hash__(self) -> int: ...

    def emit(self, k: Builder) -> None: ...


def current_target() -> Target:
    """Return the widest instruction set of this CPU, or the one that TAPEFLOW_SIMD names."""
    with llvm_lock:
        targets = machine.runnable_targets()
    name = os.environ.get("TAPEFLOW_SIMD") or next(iter(targets))
    if name not in targets:
        raise ValueError(f"TAPEFLOW_SIMD is {name!r}, but this CPU runs {', '.join(targets)}")
    return targets[name]


def generate(generator: Generator, target: Target) -> bytes:
    k = Builder(target)
    generator.emit(k)
    return machine.compile_ir(k.module(machine.ENTRY), target)


@lru_cache(maxsize=512)
def load(generator: Generator, target: Target) -> machine.LoadedCode:
    identity = f"{generator!r} {target!r} {machine.LLVM_VERSION} {_source_digest()}"
    path = cache_folder() / hashlib.sha256(identity.encode()).hexdigest()
    with llvm_lock:
        object_code = _read(path)
        if object_code is None:
            object_code = generate(generator, target)
            _write(path, object_code)
        return machine.LoadedCode(object_code)


def cache_folder() -> Path:
    chosen = os.environ.get("TAPEFLOW_CACHE_DIR")
    return Path(chosen) if chosen else platformdirs.user_cache_path("tapeflow") / "code"


@cache
def _source_digest() -> str:
    folders = Path(__file__).parent, Path(maths.__file__).parent
    sources = sorted(path for folder in folders for path in folder.glob("*.py*"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _checksum(path: Path, object_code: bytes) -> bytes:
    # With the name, so that an intact entry under another's name is not trusted either.
    return hashlib.sha256(path.name.encode() + object_code).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        # Its time says when it was last used.
        os.utime(path)
    checksum, object_code = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return object_code if checksum == _checksum(path, object_code) else None


def _write(path: Path, object_code: bytes) -> None:
    # A folder that cannot be written to only costs time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(path.parent, _size_on_disk(_DIGEST_BYTES + len(object_code)))
        # The checksum tells an entry that a power cut has damaged.
        with replacing(path, is_durable=False) as file:
            file.write(_checksum(path, object_code) + object_code)


def _make_room(folder: Path, size: int) -> None:
    if _allowances.get(folder, 0) < size:
        _allowances[folder] = max(MOST_BYTES // 8, size)
        _evict(folder, kept_bytes=MOST_BYTES - _allowances[folder])
    _allowances[folder] -= size


def _evict(folder: Path, kept_bytes: int) -> None:
    """Delete all but the entries that were used last. Another process may be doing the same."""
    entries = []
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError):
            if _ENTRY_NAME.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
    for _, size, name in sorted(entries, reverse=True):
        kept_bytes -= _size_on_disk(size)
        if kept_bytes < 0:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def _size_on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK_BYTES
