"""What the service and the kernels add to the Jupyter protocol."""

from typing import Any, TypedDict

type Json = dict[str, Any]

TABLE_TYPE = "application/vnd.glovebox.table+json"
CHART_TYPE = "application/vnd.glovebox.chart+json"


class Variables(TypedDict):
    """The metadata of an execute request."""

    # The sandbox's own, where the kernel has not had them yet.
    lasting: dict[str, str]
    # For this cell only.
    passing: dict[str, str]
