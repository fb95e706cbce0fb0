"""What lowering knows of a CPU, and the table of the rules that only a CPU has."""

from collections import Counter

from tapeflow.backends.native.codegen.target import Target
from tapeflow.compiler.fusion.rules import EVERY, SHARED_RULES, Rules
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.compiler.fusion.views import View

CPU_RULES = Rules(EVERY, SHARED_RULES)
lowering = CPU_RULES.register


class CpuSchedule(Schedule):
    def __init__(self, target: Target, *, is_generic: bool = False, repeats: int = 1) -> None:
        super().__init__(CPU_RULES, target.lanes)
        self.target = target
        # Whether the code will take its sizes as arguments.
        self.is_generic = is_generic
        # How often the stages run in one call, as a loop's body does.
        self.repeats = repeats
        # For each right operand, the rows of all the products that have used it so far.
        self.rows_met: Counter[View] = Counter()
