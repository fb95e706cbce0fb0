"""Sound files as samples, with values from -1 to 1."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tapeflow.core.dtypes import Array
from tapeflow.core.extras import import_extra
from tapeflow.tasks.running.samples import InputSpec, Places, Samples, only_input

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
# Sizes that a recorder leaves in the header when it writes to a pipe.
_OPEN_SIZES = (0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF)


def read_sound(path: Path, inputs: Sequence[InputSpec], sample_rate: int | None) -> Samples:
    """Read a recording whole, or in windows one after another if the model's length is fixed."""
    x = only_input(inputs)
    length, channels = _length_and_channels(x)
    sound, rate = _plain_wav(path.read_bytes()) or _other_format(path)
    if not len(sound):
        raise ValueError("the recording is empty")
    if sound.shape[1] != channels:
        sound = np.repeat(sound.mean(1, keepdims=True), channels, 1)
    assumed = []
    if sample_rate is None:
        assumed.append(f"Assumed --sample-rate {rate}, a file's own. The model does not say.")
    elif sample_rate != rate:
        soxr = import_extra("soxr", "audio", f"resampling from {rate} Hz")
        sound, rate = soxr.resample(np.ascontiguousarray(sound), rate, sample_rate), sample_rate
    length = length or max(len(sound), 1)
    count = max(-(-len(sound) // length), 1)
    windows = np.pad(sound, [(0, count * length - len(sound)), (0, 0)])
    rank = 2 if x.shape is None else len(x.shape)
    shape = [(-1,), (count, length), (count, length, channels)][rank - 1]
    starts = [round(index * length / rate, 6) for index in range(count)]
    arrays = {x.name: windows.reshape(shape).astype(x.dtype)}
    return Samples(arrays, Places("seconds", starts), tuple(assumed))


def _length_and_channels(x: InputSpec) -> tuple[int | None, int]:
    if x.dtype in ("float32", "float64"):
        match x.shape:
            case None | (_,):
                return None, 1
            case (_, length):
                return length, 1
            case (_, length, (1 | 2) as channels):
                return length, channels
    raise ValueError(f"the model does not take sound: its input is {x.dtype} of shape {x.shape}")


def _plain_wav(data: bytes) -> tuple[Array, int] | None:
    """Return the frames and their rate, or None for anything but a WAV of integers or floats."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        return None
    position, layout = 12, b""
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"fmt ":
            layout = data[position : position + size]
        elif name == b"data" and len(layout) >= 16:
            if size not in _OPEN_SIZES and position + size > len(data):
                raise ValueError(
                    f"it is cut short: {len(data) - position} of {size} bytes of sound"
                )
            return _frames(layout, memoryview(data)[position : position + (size or len(data))])
        position += size + size % 2
    raise ValueError("it is a damaged WAV file, with no sound in it")


def _frames(layout: bytes, data: memoryview) -> tuple[Array, int] | None:
    encoding, channels, rate, _, frame_bytes, _ = struct.unpack_from("<HHIIHH", layout)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(layout[24:26], "little")
    if not (channels and rate and frame_bytes):
        raise ValueError("it is a damaged WAV file, with no channels or no sample rate")
    width, spare = divmod(frame_bytes, channels)
    if spare or width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(encoding, ()):
        return None
    raw = np.frombuffer(data[: len(data) - len(data) % frame_bytes], np.uint8)
    values: Array
    if encoding == _FLOAT:
        values = raw.view(f"<f{width}").astype(np.float32)
    elif width == 1:
        values = raw.astype(np.float32) / 128 - 1
    else:
        # As the high bytes of an int32, every width has the same scale.
        widened = np.pad(raw.reshape(-1, width), [(0, 0), (4 - width, 0)])
        values = widened.view("<i4").astype(np.float32) / 2**31
    return values.reshape(-1, channels), rate


def _other_format(path: Path) -> tuple[Array, int]:
    soundfile = import_extra("soundfile", "audio", "a sound file other than plain WAV")
    try:
        with path.open("rb") as file:
            sound, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it cannot be read as sound: {error.error_string}") from error
    return sound, rate
