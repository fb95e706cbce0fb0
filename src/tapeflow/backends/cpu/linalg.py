"""Kernels that factor and invert matrices."""

import numpy as np

from tapeflow.backends.cpu.matrices import product
from tapeflow.core.dtypes import Array, Computed
from tapeflow.core.kernel_registry import kernel

# A determinant that rounding moves by more than this share of itself may really be 0.
_MOST_MOVEMENT = 0.25


@kernel("Qr")
def qr(x: Array) -> list[Array]:
    # Not np.linalg.qr: LAPACK skips a reflection that it can do without, so its signs differ from
    # TF.js's, and jump at a matrix that is already triangular.
    r, count = x.astype(np.float64), min(x.shape[-2:])
    q = np.zeros((*x.shape[:-1], count)) + np.eye(x.shape[-2], count)
    if x.size:
        v, t = _triangularise(r[..., :count])
        _reflect(r[..., count:], v, t.mT)
        _reflect(q, v, t)
    return [q.astype(x.dtype), np.triu(r[..., :count, :]).astype(x.dtype)]


def _triangularise(r: Array) -> tuple[Array, Array]:
    """Clear `r` below its diagonal, and return the reflections that did so as `I - v @ t @ v.T`.

    Halving the columns leaves nearly all the work to large matrix products.
    """
    half = r.shape[-1] // 2
    if not half:
        return _clear_column(r)
    v1, t1 = _triangularise(r[..., :half])
    _reflect(r[..., half:], v1, t1.mT)
    v2, t2 = _triangularise(r[..., half:, half:])
    v, t = np.zeros_like(r), np.zeros_like(r[..., : r.shape[-1], :])
    v[..., :half], v[..., half:, half:] = v1, v2
    t[..., :half, :half], t[..., half:, half:] = t1, t2
    t[..., :half, half:] = -product(product(t1, product(v1[..., half:, :].mT, v2)), t2)
    return v, t


def _clear_column(column: Array) -> tuple[Array, Array]:
    # Scaled, so that the squares neither overflow nor vanish.
    scale = np.abs(column).max(-2, keepdims=True)
    v = column / np.where(scale == 0, 1, scale)
    length = np.sqrt(product(v.mT, v))
    # Reflect away from the first value, so that the subtraction does not cancel.
    target = np.where(v[..., :1, :] > 0, -length, length)
    v[..., :1, :] -= np.where(scale == 0, 1, target)
    column[..., :1, :] = target * scale
    return v, 2 / product(v.mT, v)


def _reflect(x: Array, v: Array, t: Array) -> None:
    x -= product(v, product(t, product(v.mT, x)))


@kernel("MatrixInverse")
def inverse(x: Array) -> Computed:
    # NumPy would raise for the whole batch.
    wide = x.astype(np.float64)
    is_singular = (np.linalg.slogdet(wide).sign == 0)[..., None, None]
    result = np.linalg.inv(np.where(is_singular, np.eye(x.shape[-1]), wide))
    return np.where(is_singular, np.nan, result).astype(x.dtype)


@kernel("MatrixSolve")
def solve(a: Array, b: Array) -> Computed:
    size = a.shape[-1]
    identity = np.broadcast_to(np.eye(size), a.shape)
    # LAPACK may give finite numbers for a matrix that has NaN or infinity.
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    wide = np.where(is_finite, a, identity)
    try:
        both = np.linalg.solve(wide, np.concatenate([identity, b], -1))
    except np.linalg.LinAlgError:
        raise _singular(a) from None
    # Elimination seldom meets an exact 0. This is how far the determinant moves, as a share of
    # itself, when each value is rounded: a measure that no scaling of rows or columns changes.
    movement = np.linalg.norm(wide * both[..., :size].mT, axis=(-2, -1))
    rounding = np.finfo(a.dtype).eps + size * np.finfo(np.float64).eps
    if not (movement * rounding <= _MOST_MOVEMENT).all():
        raise _singular(a)
    return np.where(is_finite, both[..., size:], np.nan).astype(b.dtype)


def _singular(a: Array) -> Exception:
    return np.linalg.LinAlgError(
        f"linalg: a matrix in shape {a.shape} is singular, or too nearly so for {a.dtype}"
    )
