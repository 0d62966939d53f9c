"""A plan in words."""

from collections.abc import Callable, Sequence
from typing import Any

from ._layouts import StageKind, dtype_of
from ._operators import OnOperator
from ._planner import Plan, plan_with_notes
from ._sources import Source


def describe(source: Source, steps: Sequence[Any], schedule: Callable[[Plan], object] | None) -> list[str]:
    """A line for each stage. `schedule` is the back end's, if that chooses among kernels."""
    plan, stages, _ = plan_with_notes(source, steps)
    if schedule is not None:
        schedule(plan)
    names: dict[int, list[str]] = {}
    for step, address in zip(steps, stages[1:], strict=True):
        if step.describe():
            made = int(plan.record(address)["input"]) if isinstance(step, OnOperator) else address
            names.setdefault(made, []).append(step.describe())
    kernels, lines = [kernel.name.lower() for kernel in StageKind][:-1] + list(plan.tape.operators), []
    for number, (address, stage) in enumerate(plan.stages_from(int(plan.jobs()[0]["first_stage"])), 1):
        if stage["statistic"]:
            work = "a statistic of the whole image"
        else:
            unnamed = "part of a later step" if stage["next"] and stage["program_bytes"] else "copy"
            size = f"{stage['y']['length']}x{stage['x']['length']}x{stage['channels']} {dtype_of(stage['element'])}"
            work = f"{', '.join(names.get(address, [unnamed]))} -> {size}"
        lines.append(f"stage {number} ({kernels[stage['kernel']]}): {work}")
    return lines
