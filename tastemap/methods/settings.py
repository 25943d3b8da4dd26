"""The base class of method settings, shared setting types, and search ranges for tuning."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from tastemap._utils.options import Options
from tastemap.methods.rows import RowForm


@dataclass(frozen=True)
class Search:
    """Marks a numeric setting as tunable, when placed in its `Annotated` type.

    Args:
        low: Lower bound of the search. It must be positive, as the search is on a log scale.
        high: Upper bound of the search.

    Examples:
        >>> from typing import Annotated
        >>> from tastemap.methods.settings import Search, Settings
        >>> class CrowdSettings(Settings):
        ...     pull: Annotated[float, Search(0.01, 1)] = 0.1
        >>> CrowdSettings.model_fields["pull"].metadata
        [Search(low=0.01, high=1)]
    """

    low: float
    high: float


class Settings(Options):
    """Base class of a method's settings: an immutable pydantic model that rejects unknown names.

    Declare each setting as a field with a default. `tastemap settings` prints its description,
    and tuning searches it if it is annotated with `Search`.

    Examples:
        >>> from typing import Annotated
        >>> from pydantic import Field
        >>> from tastemap.methods.settings import Settings
        >>> class CrowdSettings(Settings):
        ...     pull: Annotated[float, Field(ge=0, description="Weight of popularity.")] = 0.1
        >>> CrowdSettings(pull=0.5).pull
        0.5
    """

    @classmethod
    def get_search_space(cls) -> dict[str, Search]:
        """Return the search range of each tunable setting, by name."""
        return {
            name: annotation
            for name, field in cls.model_fields.items()
            for annotation in field.metadata
            if isinstance(annotation, Search)
        }


Components = Annotated[int, Field(ge=1, description="Dimensions to keep."), Search(2, 64)]
Neighbors = Annotated[int, Field(ge=1, description="Neighbours in the graph."), Search(5, 80)]
RowSetting = Annotated[
    RowForm,
    Field(description="A user's row: `raw` ratings, `residual`s, or residuals of `unit` length."),
]
