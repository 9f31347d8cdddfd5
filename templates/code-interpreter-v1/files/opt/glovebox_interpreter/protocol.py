"""What the service and the kernels add to the Jupyter protocol."""

from typing import Any, TypedDict

type Json = dict[str, Any]

TABLE_TYPE = "application/vnd.glovebox.table+json"
CHART_TYPE = "application/vnd.glovebox.chart+json"
# kernels/javascript/outcomes.mjs has it too.
MAX_RESULT_MIB = 32


class Variables(TypedDict):
    """The metadata of an execute request."""

    # The sandbox's own, where the kernel has not had them yet.
    lasting: dict[str, str]
    # For this cell only.
    passing: dict[str, str]
