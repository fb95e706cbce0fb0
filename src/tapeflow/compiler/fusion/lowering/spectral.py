"""Lowering of Fourier transforms, whose complex numbers `complex_numbers` has split into parts.

A transform is a few elementwise stages, one for each factor of the length, in Stockham's order,
which needs no shuffle at the end. Signals lie side by side, with the axes (samples, signals), so
that every stage fills its lanes. A length with a large prime factor becomes a convolution with a
chirp, as Bluestein showed, which transforms of a smooth length then do.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tapeflow.compiler.fusion.expressions import Expression, constant, load
from tapeflow.compiler.fusion.lowering.striding import sliced
from tapeflow.compiler.fusion.rules import lowering
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import Buffer, View
from tapeflow.core.dtypes import Array, Shape
from tapeflow.core.graph import Value

_RADICES = (4, 2, 3, 5, 7)


@dataclass(frozen=True)
class _Complex:
    real: Expression
    imag: Expression

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: _Complex) -> _Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return _Complex(a * c - b * d, a * d + b * c)

    def map(self, change: Callable[[Expression], Expression]) -> _Complex:
        return _Complex(change(self.real), change(self.imag))

    def scaled(self, factor: float) -> _Complex:
        return self.map(lambda part: part * factor)

    def conjugate(self) -> _Complex:
        return _Complex(self.real, -self.imag)

    def turned(self) -> _Complex:
        """Multiply by -i."""
        return _Complex(self.imag, -self.real)

    def swapped(self) -> _Complex:
        """Swapping the parts before and after a transform gives the inverse one, unscaled."""
        return _Complex(self.imag, self.real)


@lowering("ComplexAbs", accepts=lambda node: "y" in node.inputs)
def magnitude(schedule: Schedule, out: Value, x: Expression, y: Expression) -> Expression:
    if schedule.rules.widest_float == "float64":
        # No square overflows or vanishes there.
        across, up = (part.cast("float64").apply("square") for part in (x, y))
        return (across + up).apply("sqrt").cast("float32")
    x, y = (schedule.materialized(part).apply("abs") for part in (x, y))
    larger, smaller = x.apply("maximum", y), x.apply("minimum", y)
    ratio = smaller.compare("!=", larger).select(smaller / larger, 1)
    return larger * (ratio.apply("square") + 1).apply("sqrt")


@lowering("FFT")
def fft(schedule: Schedule, out: Value, real: Expression, imag: Expression) -> list[Expression]:
    z = _transform(schedule, _Complex(real, imag).map(partial(_by_sample, schedule)))
    return [_by_signal(schedule, part, out.shape) for part in (z.real, z.imag)]


@lowering("IFFT")
def ifft(schedule: Schedule, out: Value, real: Expression, imag: Expression) -> list[Expression]:
    return [part * (1 / out.shape[-1]) for part in reversed(fft(schedule, out, imag, real))]


@lowering("RFFT")
def rfft(schedule: Schedule, out: Value, input: Expression) -> list[Expression]:
    x, (half, is_odd) = _by_sample(schedule, input), divmod(input.shape[-1], 2)
    if is_odd:
        z = _cut(schedule, _transform(schedule, _Complex(x, x.like(0))), slice(half + 1))
        return [_by_signal(schedule, part, out.shape) for part in (z.real, z.imag)]
    # The even and the odd samples are the two parts of a signal of half the length.
    z = _transform(schedule, _Complex(*(sliced(schedule, x, [slice(n, None, 2)]) for n in (0, 1))))
    first, shape = _cut(schedule, z, slice(1)), (half + 1, x.shape[1])
    result = _new(shape)
    ends = [first.real + first.imag, first.real - first.imag]
    for place, end in zip((slice(1), slice(half, None)), ends, strict=True):
        _store(schedule, [[part.sliced(place) for part in result]], [_Complex(end, end.like(0))])
    if half > 1:
        ahead, back = _cut(schedule, z, slice(1, None)), _cut(schedule, z, slice(None, 0, -1))
        turns = _table(schedule, _roots(np.arange(1, half), 2 * half) / 2, ahead.real.shape)
        even, odd = (ahead + back.conjugate()).scaled(0.5), (ahead - back.conjugate()).turned()
        _store(schedule, [[part.sliced(slice(1, half)) for part in result]], [even + odd * turns])
    return [_by_signal(schedule, load(part), out.shape) for part in result]


@lowering("IRFFT", accepts=lambda node: "real" in node.inputs)
def irfft(
    schedule: Schedule, out: Value, real: Expression, imag: Expression, *, fft_length: int
) -> Expression:
    half, is_odd = divmod(fft_length, 2)
    given = _cut(schedule, _Complex(real, imag).map(partial(_by_sample, schedule)), slice(half + 1))
    z = _padded(schedule, given, half + 1)
    # A real signal has no imaginary part at frequency 0, or at the highest of an even length.
    has_phase = np.arange(half + 1) % (fft_length if is_odd else half) != 0
    keeps = load(schedule.table(has_phase[:, None]).broadcast(z.imag.shape))
    z = _Complex(z.real, schedule.materialized(keeps.select(z.imag, 0)))
    if is_odd:
        # Each frequency stands for its mirror image too.
        weights = _table(schedule, (1 + has_phase) / fft_length + 0j, z.real.shape).real
        whole = _padded(schedule, z.map(lambda part: part * weights), fft_length)
        return _by_signal(schedule, _transform(schedule, whole.swapped()).imag, out.shape)
    ahead, back = _cut(schedule, z, slice(half)), _cut(schedule, z, slice(None, 0, -1)).conjugate()
    turns = _table(schedule, 1j * _roots(-np.arange(half), fft_length), ahead.real.shape)
    packed = (ahead + back + (ahead - back) * turns).scaled(1 / fft_length)
    pairs = _transform(schedule, packed.swapped()).swapped()
    samples = Buffer((fft_length, z.real.shape[1]), "float32").whole()
    _store(schedule, [[samples.sliced(slice(n, None, 2)) for n in (0, 1)]], [pairs])
    return _by_signal(schedule, load(samples), out.shape)


def _transform(schedule: Schedule, z: _Complex) -> _Complex:
    (length, signals), radices = z.real.shape, _factors(z.real.shape[0])
    if radices is None:
        return _by_chirp(schedule, z)
    if z.real.arguments or z.imag.arguments:
        parts = _new((length, signals))
        _store(schedule, [parts], [z])
        z = _Complex(*map(load, parts))
    left = length
    for radix in radices:
        # Each of `done` interleaved transforms of length `left` becomes `radix` shorter ones.
        done, left = length // left, left // radix
        shape = (left, done, signals)
        terms = [
            _cut(schedule, z, slice(n * left * done, (n + 1) * left * done)).map(
                partial(schedule.reshaped, shape=shape)
            )
            for n in range(radix)
        ]
        sums = _butterfly(terms)
        for n in range(1, radix) if left > 1 else ():
            sums[n] *= _table(schedule, _roots(n * np.arange(left), left * radix), shape)
        parts = _new((length, signals))
        axes = [(left, radix * done * signals), (done, signals), (signals, 1)]
        places = [
            [part.with_axes(axes, n * done * signals) for part in parts] for n in range(radix)
        ]
        _store(schedule, places, sums)
        z = _Complex(*map(load, parts))
    return z


def _butterfly(terms: Sequence[_Complex]) -> list[_Complex]:
    """Return the transform of 2, 4 or an odd number of terms."""
    radix, (first, *others) = len(terms), terms
    if radix == 2:
        return [first + terms[1], first - terms[1]]
    if radix == 4:
        (a, b), (c, d) = _butterfly(terms[::2]), _butterfly(terms[1::2])
        return [a + c, b + d.turned(), a - c, b - d.turned()]
    # A term and its mirror image share their cosines and sines.
    sums, gaps = zip(
        *(_butterfly([others[n], others[-1 - n]]) for n in range(radix // 2)), strict=True
    )
    results = [reduce(_Complex.__add__, sums, first)] * radix
    for k in range(1, radix // 2 + 1):
        roots = [cmath.exp(2j * math.pi * k * (n + 1) / radix) for n in range(radix // 2)]
        even = reduce(_Complex.__add__, map(_Complex.scaled, sums, (w.real for w in roots)), first)
        odd = reduce(_Complex.__add__, map(_Complex.scaled, gaps, (w.imag for w in roots))).turned()
        results[k], results[-k] = even + odd, even - odd
    return results


def _by_chirp(schedule: Schedule, z: _Complex) -> _Complex:
    length, signals = shape = z.real.shape
    size = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length)
    taps = np.concatenate([chirp, np.zeros(size + 1 - 2 * length), chirp[:0:-1]]).conj()
    turns = _table(schedule, chirp, shape)
    spectrum = _transform(schedule, _padded(schedule, z * turns, size))
    product = spectrum * _table(schedule, np.fft.fft(taps) / size, (size, signals))
    return _cut(schedule, _transform(schedule, product.swapped()).swapped(), slice(length)) * turns


def _factors(length: int) -> list[int] | None:
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def _roots(powers: Array, order: int) -> Array:
    return np.asarray(np.exp(-2j * np.pi * (powers % order) / order))


def _table(schedule: Schedule, values: Array, shape: Shape) -> _Complex:
    """Return numbers that run along the first axis of `shape`."""
    column = values.reshape(-1, *(1 for _ in shape[1:]))
    parts = (schedule.table(part.astype(np.float32)) for part in (column.real, column.imag))
    return _Complex(*(load(part.broadcast(shape)) for part in parts))


def _new(shape: Shape) -> list[View]:
    return [Buffer(shape, "float32").whole() for _ in range(2)]


def _store(
    schedule: Schedule, places: Sequence[Sequence[View]], values: Sequence[_Complex]
) -> None:
    stores: dict[View, Expression] = {}
    for (real, imag), z in zip(places, values, strict=True):
        stores |= {real: z.real, imag: z.imag}
    schedule.store_together(stores)


def _cut(schedule: Schedule, z: _Complex, cut: slice) -> _Complex:
    return z.map(lambda part: sliced(schedule, part, [cut]))


def _padded(schedule: Schedule, z: _Complex, length: int) -> _Complex:
    margins = [(0, length - z.real.shape[0]), (0, 0)]
    return z.map(lambda part: load(schedule.padded(part, margins, 0)))


def _by_sample(schedule: Schedule, x: Expression) -> Expression:
    shape = (x.shape[-1], math.prod(x.shape[:-1]))
    if x.op == "constant":
        return constant(x.value, x.dtype, shape)
    return load(schedule.copy(schedule.permuted(schedule.reshaped(x, shape[::-1]), (1, 0))))


def _by_signal(schedule: Schedule, x: Expression, shape: Shape) -> Expression:
    return schedule.reshaped(schedule.permuted(x, (1, 0)), shape)
