"""Settings, from flags, `WAKELINE_*` variables and `.env`."""

from pathlib import Path
from typing import Any, Literal

from dotenv import load_dotenv
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from wakeline.entities.validation import misfit_of
from wakeline.errors import SetupError
from wakeline.runtime.runtime import LEASE_SECONDS


class Settings(BaseSettings):
    """How a server runs."""

    model_config = SettingsConfigDict(env_prefix="WAKELINE_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path(".wakeline")
    mongo_url: str | None = None
    mongo_driver: Literal["motor", "pymongo"] = "motor"
    log_level: Literal["debug", "info", "warning", "error"] = "warning"
    log_format: Literal["text", "json"] = "text"
    model: str | None = None
    lease_seconds: float = Field(LEASE_SECONDS, gt=0, le=3600)


def read_settings(**flags: Any) -> Settings:
    """The settings, with the flags that were given on top. Raises `SetupError`."""
    try:
        load_dotenv(".env", encoding="utf-8-sig")  # Into the environment, where the providers look for their keys.
    except (OSError, UnicodeError) as error:
        raise SetupError(f".env cannot be read ({error}). Save it as UTF-8") from None
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        flag = f"--{name.replace('_', '-')} (WAKELINE_{name.upper()})"
        raise SetupError(f"{flag}: {misfit_of(error, None).reason}") from None
