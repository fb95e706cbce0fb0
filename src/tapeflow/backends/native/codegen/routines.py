"""What the kernels with no epilogue share: their arguments, and work on one element at a time.

A routine's words are its arrays, the last of which it writes, and then its sizes. So its code
serves every shape, and a page downloads it once.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tapeflow.backends.native.codegen.dsl import Builder
from tapeflow.backends.native.codegen.operands import Arguments, Operand, Runtime
from tapeflow.backends.native.codegen.pointers import Pointer
from tapeflow.backends.native.codegen.values import LANE_TYPES, Int, Vector


def arguments(k: Builder, dtypes: Sequence[str], sizes: int) -> tuple[list[Pointer], list[Int]]:
    args = Arguments(k)
    arrays = [args.pointer(Operand(2 * place, dtype, (), 1)) for place, dtype in enumerate(dtypes)]
    return arrays, [args.size(Runtime(2 * len(dtypes) + place)) for place in range(sizes)]


def lane_numbers(k: Builder) -> Vector:
    return Vector(k, k.lane_numbers("i32"), "int32")


def get(at: Pointer) -> Vector:
    """Return one element, in every lane."""
    return at.load(stride=0)


def put(at: Pointer, value: Vector) -> None:
    """Store the first lane of a number."""
    first = at.k.emit(f"extractelement {value}, i32 0")
    at.k.statement(f"store {LANE_TYPES[value.dtype]} {first}, ptr {at.name}, align 4")


def get_wide(at: Pointer) -> Vector:
    """Return the float64 that `put` left in two elements, in every lane."""
    k = at.k
    return Vector(k, k.splat("double", k.emit(f"load double, ptr {at.name}, align 4")), "float64")


def holds(condition: Vector) -> str:
    """Return the first lane of a mask, to branch on."""
    return condition.k.emit(f"extractelement {condition}, i32 0")


def fill(at: Pointer, count: Int, value: float) -> None:
    """Fill whole vectors, so up to a vector more than `count`."""
    k = at.k
    for position in k.loop(0, count, k.lanes):
        (at + position).store(k.constant(value, at.dtype))


def copy_unless_same(source: Pointer, target: Pointer, count: Int) -> None:
    k = source.k
    with k.when(k.test(k.address_of(source.name), "!=", k.address_of(target.name))):
        for start, mask in k.vectors(0, count):
            (target + start).store((source + start).load(mask=mask), mask=mask)


@contextmanager
def repeat(k: Builder) -> Iterator[str]:
    """Loop until a jump to the label that this yields."""
    top, done = k.label(), k.label()
    k.place(top)
    yield done
    k.jump_if("true", top)
    k.place(done)
