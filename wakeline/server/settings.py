"""A server's settings, which are read from flags, `WAKELINE_*` variables and `.env`."""

from pathlib import Path
from typing import Any, Literal

from dotenv import load_dotenv
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from wakeline.entities.codec.field_errors import field_error_of
from wakeline.errors import SetupError
from wakeline.limits import Limits, flag
from wakeline.runtime.runtime import LEASE_SECONDS, THREAD_CACHE_MB


class Settings(BaseSettings, Limits):
    """The settings of a server.

    `wakeline serve` has a flag for each setting except the secrets, since other users can see a process's arguments.
    """

    model_config = SettingsConfigDict(env_prefix="WAKELINE_", env_ignore_empty=True)

    host: str = Field("127.0.0.1", description="The address to listen on. Any but loopback needs authentication.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 for any.")
    data_dir: Path = Field(Path(".wakeline"), description="Where the embedded MongoDB keeps its data.")
    mongo_url: str | None = Field(None, description="Your own replica set or cluster, instead of the embedded MongoDB.")
    mongo_driver: Literal["motor", "pymongo"] = Field("motor", description="motor or pymongo.")
    model: str | None = Field(None, description="The model of agents that name none, as provider:name.")
    lease_seconds: float = Field(LEASE_SECONDS, gt=0, le=3600, description="How long a dead server's turns wait.")
    thread_cache_mb: int = Field(THREAD_CACHE_MB, ge=0, description="Memory for threads that are not in use.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "warning", description="debug, info, warning or error."
    )
    log_format: Literal["text", "json"] = Field("text", description="text, or json lines.")
    cors_origins: str = Field("", description="The origins whose pages may call this server, between commas.")
    reload: bool = False
    api_keys: SecretStr | None = None
    jwt_secret: SecretStr | None = None
    secret_key: SecretStr | None = None
    jwks_url: str | None = Field(None, description="Where the keys that sign JWTs are published.")
    jwt_issuer: str | None = Field(None, description="The iss that a JWT must have.")
    jwt_audience: str | None = Field(None, description="The aud that a JWT must have.")
    jwt_tenant_claim: str | None = Field(None, description="The claim that names a JWT's tenant, or none.")
    jwt_scope_claim: str | None = Field(None, description="The claim that lists a JWT's scopes.")

    @property
    def origins(self) -> list[str]:
        """Return `cors_origins` as browsers send them: in lower case, with no default port or trailing slash."""
        origins = []
        for entry in self.cors_origins.replace(",", " ").split():
            origin = entry.rstrip("/").lower()
            default_port = ":443" if origin.startswith("https:") else ":80"
            origins.append(origin.removesuffix(default_port))
        return origins


def read_settings(**flags: Any) -> Settings:
    """Read the settings from the environment and `.env`. Any flag that is not None overrides both.

    Raise `SetupError` for an unknown setting, a bad value or an unreadable `.env`.
    """
    try:
        load_dotenv(".env", encoding="utf-8-sig")  # Into the environment, where the providers look for their keys.
    except (OSError, UnicodeError) as error:
        raise SetupError(f".env cannot be read ({error}). Save it as UTF-8") from None
    if unknown := flags.keys() - Settings.model_fields.keys():
        raise SetupError(f"There is no setting {min(unknown)}. The settings are: {', '.join(Settings.model_fields)}")
    if isinstance(flags.get("cors_origins"), list | tuple):
        flags["cors_origins"] = ",".join(flags["cors_origins"])
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise SetupError(f"{flag(name)} (WAKELINE_{name.upper()}): {field_error_of(error, None).reason}") from None
