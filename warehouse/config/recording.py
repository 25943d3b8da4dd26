"""The settings for recorded events, impressions and experiments."""

from typing import Annotated

from pydantic import Field, field_validator

from tastemap._utils.options import Options
from tastemap.errors import TastemapError
from tastemap.plugins.references import get_method_name
from tastemap.ratings.io.sources.urls import is_url, parse_url, redact_url

MAX_ARMS = 10
PASSWORD_VARIABLE = "TASTEMAP_EVENT_STORE_PASSWORD"


class ExperimentSettings(Options):
    name: Annotated[str, Field(pattern=r"^\S[^\x00-\x1f]{0,99}$")]
    arms: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]]
    """Each method's weight. The first arm is the control."""

    @field_validator("arms")
    @classmethod
    def _validate_arms(cls, arms: dict[str, float]) -> dict[str, float]:
        names = {get_method_name(name).casefold() for name in arms}
        if not 2 <= len(names) == len(arms) <= MAX_ARMS:
            raise TastemapError(
                f"An experiment's arms must name 2 to {MAX_ARMS} different methods, as in "
                "arms = { atlas = 0.5, trending = 0.5 }."
            )
        return arms


class RecordingSettings(Options):
    event_store: str | None = Field(
        None, description="The PostgreSQL database for recorded events; by default, a local file."
    )
    event_interval_seconds: float = Field(
        600, ge=0, description="The least time between the sensor's imports of recorded events."
    )
    keep_impression_days: int = Field(
        30, ge=1, le=36_500, description="How long impressions and recorded_events keep a row."
    )
    experiment: ExperimentSettings | None = Field(
        None, description="An A/B test: a table with its name, and each method's weight in arms."
    )

    @field_validator("event_store")
    @classmethod
    def _validate_event_store(cls, url: str | None) -> str | None:
        if url and not (is_url(url) and parse_url(url).get_backend_name().startswith("postgres")):
            raise TastemapError("event_store must be a URL such as postgresql://user@host/shop.")
        if url and url != redact_url(url):
            raise TastemapError(
                f"event_store contains a password or another secret. Put the password in the "
                f"environment variable {PASSWORD_VARIABLE}, and write the URL as {redact_url(url)}"
            )
        return url or None
