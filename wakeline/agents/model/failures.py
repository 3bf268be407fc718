"""The model library's exceptions, as `ModelError`s that are safe to show to a client."""

import os
import re

from pydantic_ai import exceptions
from pydantic_ai.models import Model

from wakeline.errors import ErrorKind, ModelError, masked
from wakeline.records.text import well_formed


def setup_failure(name: str, error: Exception) -> ModelError:
    """Why no client could be made for the model of this name."""
    text = str(error)
    if isinstance(error, ImportError):
        command = re.search(r"pip install [^`]+", text)
        problem = f"its provider's package is missing. Run: {command[0]}" if command else text
        problem = re.sub(r"pydantic-ai-slim(?=\[(anthropic|google)\])", "wakeline", problem)
    elif text.startswith("Unknown model"):
        hint = re.search(r" Did you mean .*", text)
        problem = f"its provider is unknown. Write it as `provider:name`.{hint[0] if hint else ''}"
    elif variable := re.search(r"\b[A-Z][A-Z_]+_(KEY|TOKEN)\b", text):
        problem = f"it has no API key. Set the environment variable {variable[0]}."
    elif isinstance(error, exceptions.UserError):
        problem = text
    else:
        problem = f"{masked(error, 'setting up its client')}. Check the provider's environment variables."
    return ModelError(_redacted(f"The model {name!r} cannot be used: {problem}"))


def request_failure(model: Model, error: Exception) -> ModelError:
    """Why a request failed, with the kind that says whether to ask again."""
    while isinstance(error, ExceptionGroup):  # Every fallback failed: the last one speaks for them.
        error = error.exceptions[-1]
    status = getattr(error, "status_code", None)
    kind, detail = ErrorKind.MODEL, _detail(error)
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == 402:
        problem = "the account is out of credit or quota. Check its billing with the provider."
    elif isinstance(error, exceptions.ModelAuthenticationError) or status == 401:
        variables = model.provider.credential_env_vars if model.provider else ()
        problem = f"the provider refused the API key or its access. Check {variables[0] if variables else 'the key'}."
        detail = ""  # Providers quote part of the key here.
    elif isinstance(error, exceptions.ModelNotFoundError) or status == 404:
        problem = "the provider knows no such model. Check the model's name and the base URL."
    elif isinstance(error, exceptions.ModelContextWindowExceededError):
        problem = "the conversation is too long for it. Limit the history or start a new thread."
    elif isinstance(error, exceptions.ModelRateLimitError) or status == 429:
        kind, problem = ErrorKind.RATE_LIMIT, "the provider's rate limit was reached. Try again later."
    elif isinstance(error, exceptions.ModelConnectionError):
        kind, problem = ErrorKind.TIMEOUT, "the connection failed or timed out. Check the network and the base URL."
    elif isinstance(error, exceptions.ModelRequestRejectedError | exceptions.UserError) or (
        status and status < 500 and status not in (408, 409)
    ):
        problem = "the request was refused. Check the model's settings and tools."
    else:
        kind, problem = ErrorKind.TIMEOUT, "the provider gave no whole answer. Try again later."
    # Redact before shortening, which could leave half of a key behind.
    detail = _redacted(detail, getattr(model.provider and model.provider.client, "api_key", None))[:500]
    cause = ": ".join(filter(None, [f"HTTP {status}" if status else "", detail]))
    message = _redacted(f"The request to {model.model_name!r} failed: {problem}") + (f" ({cause})" if cause else "")
    return ModelError(message, kind, _retry_after(error))


def _detail(error: Exception) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict) and (inner := body.get("message") or body.get("error")):
        body = inner
    return str(body or ("" if isinstance(error, exceptions.ModelHTTPError) else error))


def _retry_after(error: Exception) -> float | None:
    # The library reads whole seconds and dates, but not the fractions that some servers send.
    header = (getattr(error, "headers", None) or {}).get("retry-after", "")
    return float(header) if re.fullmatch(r"\d{1,9}\.\d+", header) else getattr(error, "retry_after", None)


def _redacted(text: str, api_key: object = None) -> str:
    secrets = [value for name, value in os.environ.items() if name.endswith(("_KEY", "_TOKEN", "_SECRET"))]
    for secret in (api_key, *secrets):
        # A short value is a stand-in such as "none", and would match ordinary words.
        if isinstance(secret, str) and len(secret.strip()) >= 8:
            text = text.replace(secret.strip(), "***")
    text = re.sub(r"(?<=://)[^\s/]*@", "", text)
    return str(well_formed(re.sub(r"(://[^\s?]*)\?\S+", r"\1", text)))
