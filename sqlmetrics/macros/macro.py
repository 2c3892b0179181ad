"""The declaration of a macro."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Macro:
    name: str
    kind: Literal["table", "aggregate"]
    description: str
    example: str
    # What follows CREATE MACRO and the name.
    definition: str
    # For `sqlmetrics_help`.
    parameter_list: str
    # The number of distinct conditions on its arguments, which determines its bind time.
    condition_count: int = 0
