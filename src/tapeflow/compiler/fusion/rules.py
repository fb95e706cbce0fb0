"""The rules that turn a kernel into stages, by kernel name."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.core.graph import Node

Rule = TypeVar("Rule", bound=Callable[..., Expression | list[Expression]])
FLOAT = ("float32",)
NUMERIC = ("float32", "int32")
ANY = ("float32", "int32", "bool")
# Double precision has moves, sums, and the arithmetic that a CPU rounds exactly.
WIDE_FLOAT, WIDE_NUMERIC, EVERY = ((*dtypes, "float64") for dtypes in (FLOAT, NUMERIC, ANY))


class Lowering(NamedTuple):
    rule: Callable[..., Expression | list[Expression]]
    dtypes: Sequence[str]
    accepts: Callable[[Node], bool]
    is_elementwise: bool
    takes_empty: bool


class Rules:
    """A backend's rules, before those of its `base`. Its code handles only these `dtypes`."""

    def __init__(self, dtypes: Sequence[str], base: Rules | None = None) -> None:
        self.dtypes = dtypes
        self.by_name: ChainMap[str, Lowering] = base.by_name.new_child() if base else ChainMap()

    @property
    def widest_float(self) -> str:
        return "float64" if "float64" in self.dtypes else "float32"

    def register(
        self,
        name: str,
        dtypes: Sequence[str] = FLOAT,
        accepts: Callable[[Node], bool] = lambda _: True,
        *,
        is_elementwise: bool = False,
        takes_empty: bool = False,
    ) -> Callable[[Rule], Rule]:
        """Register `rule(schedule, out, **inputs, **attrs)`, where `out` is the first output.

        A call runs in NumPy instead if one of its tensors is of none of the `dtypes`, or if
        `accepts` declines it. Unless the rule `takes_empty`, an empty tensor is left to `empty`.
        """

        def register(rule: Rule) -> Rule:
            assert name not in self.by_name, f"{name} has two lowerings"
            self.by_name[name] = Lowering(rule, dtypes, accepts, is_elementwise, takes_empty)
            return rule

        return register

    def can_lower(self, node: Node) -> bool:
        found = self.by_name.get(node.op or "")
        if found is None or not node.outputs:
            return False
        values = (*node.inputs.values(), *node.outputs)
        if not (found.takes_empty or all(value.size for value in values)):
            return False
        is_handled = all(x.dtype in found.dtypes and x.dtype in self.dtypes for x in values)
        return is_handled and found.accepts(node)

    def rule_for(self, node: Node) -> Callable[..., Expression | list[Expression]]:
        return self.by_name[node.kernel.kernel_name].rule

    def is_elementwise(self, node: Node) -> bool:
        return self.by_name[node.kernel.kernel_name].is_elementwise


SHARED_RULES = Rules(EVERY)
lowering = SHARED_RULES.register


def has_one_dtype(node: Node) -> bool:
    """Whether inputs and output agree, as they do unless `run_kernel` was called directly."""
    return len({value.dtype for value in (*node.inputs.values(), *node.outputs)}) == 1
