"""The result of inference. It is stored with a data set, and reused for inbox and test files."""

from collections.abc import Mapping

from tastemap._utils.options import Options
from tastemap.ratings.io.options import DateOrder, DecimalMark
from tastemap.ratings.table import Feedback


class Schema(Options):
    indices: Mapping[str, int]
    """The column of each role."""
    names: Mapping[str, str]
    column_count: int
    has_header: bool
    feedback: Feedback
    explicit_roles: tuple[str, ...] = ()
    """The roles that an option gave a column, or `none`."""
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    guest_markers: tuple[str, ...] = ()
    """The values of the user column that mean "no user", such as NULL."""
    event_weights: Mapping[str, float] = {}
    """The weight of each value of the event column."""
    is_purchase_log: bool = False
    """Whether every row is a purchase. This applies only without an event column."""
