"""The base class of all settings: typed, frozen, and rejecting unknown names."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tastemap.errors import TastemapError, make_unknown_name_error


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    def extract_base[Part: Options](self, base_class: type[Part]) -> Part:
        """Return the settings that belong to one base class."""
        return base_class(**{name: getattr(self, name) for name in base_class.model_fields})

    def dump_non_defaults(self, base_class: type[Options] | None = None) -> dict[str, Any]:
        """Return the non-default settings as JSON values, optionally only those of a base class."""
        names = set((base_class or type(self)).model_fields)
        return self.model_dump(mode="json", include=names, exclude_defaults=True)

    @classmethod
    def parse(cls, values: Mapping[str, object], label: str) -> Self:
        """Validate `values`. The first error becomes a `TastemapError` prefixed with `label`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            details = error.errors()[0]
            name = ".".join(map(str, details["loc"]))
            if details["type"] == "extra_forbidden":
                message = str(make_unknown_name_error("setting", name, cls.model_fields))
            elif details["type"] == "value_error":
                message = str(details["ctx"]["error"])
            elif details["type"] == "missing":
                message = f"The setting {name!r} is missing."
            else:
                message = f"{name} = {details['input']!r}: {details['msg']}."
            raise TastemapError(f"{label}: {message}") from None
