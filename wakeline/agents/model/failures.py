"""Turning the model library's exceptions into `ModelError`s that are safe to show to a client."""

import re
from collections.abc import Mapping

from pydantic_ai import exceptions
from pydantic_ai.models import Model

from wakeline.agents.model.overflow import is_overflow, stated_window
from wakeline.agents.model.redaction import redacted
from wakeline.errors import ContextOverflow, ErrorKind, ModelError, ModelInaccessible, masked


def setup_failure(name: str, error: Exception) -> ModelError:
    """Return an error that says why the named model could not be set up, and how to mend that."""
    return ModelError(redacted(f"The model {name!r} cannot be used: {_setup_problem(error)}"))


def _setup_problem(error: Exception) -> str:
    text = str(error)
    if isinstance(error, ImportError):
        if command := re.search(r"pip install [^`]+", text):
            text = f"its provider's package is missing. Run: {command[0]}"
        return text
    # The library has no type or code for an unknown provider or a missing key, so only the wording tells them apart.
    if text.startswith("Unknown model"):
        problem = "its provider is unknown. Write it as `provider:name`."
        if hint := re.search(r" Did you mean .*", text):
            problem += hint[0]
        return problem
    if variable := re.search(r"\b[A-Z][A-Z_]+_(KEY|TOKEN)\b", text):
        return f"it has no API key. Set the environment variable {variable[0]}."
    if isinstance(error, exceptions.UserError):
        return text
    return f"{masked(error, 'setting up its client')}. Check the provider's environment variables."


def request_failure(model: Model, error: Exception, headers: Mapping[str, str]) -> ModelError:
    """Return an error that says why a request failed. The error policy decides by its kind whether to retry."""
    while isinstance(error, ExceptionGroup):  # Every fallback model failed, so report the last model's error.
        error = error.exceptions[-1]
    status = getattr(error, "status_code", None)
    kind = ErrorKind.MODEL
    error_class = ModelError
    detail = _detail(error)
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == 402:
        error_class = ModelInaccessible
        problem = "the account is out of credit or quota. Check its billing with the provider."
    elif isinstance(error, exceptions.ModelAuthenticationError) or status == 401:
        error_class = ModelInaccessible
        variables = model.provider.credential_env_vars if model.provider else ()
        problem = f"the provider refused the API key or its access. Check {variables[0] if variables else 'the key'}."
        detail = ""  # Providers quote part of the key here.
    elif isinstance(error, exceptions.ModelNotFoundError) or status == 404:
        error_class = ModelInaccessible
        problem = "the provider knows no such model. Check the model's name and the base URL."
    elif is_overflow(error):
        problem = "the conversation is too long for it."
    elif isinstance(error, exceptions.ModelRateLimitError) or status == 429:
        kind = ErrorKind.RATE_LIMIT
        problem = "the provider's rate limit was reached. Try again later."
    elif isinstance(error, exceptions.ModelConnectionError):
        kind = ErrorKind.TIMEOUT
        problem = "the connection failed or timed out. Check the network and the base URL."
    elif isinstance(error, exceptions.ModelRequestRejectedError | exceptions.UserError) or (
        status and status < 500 and status not in (408, 409)
    ):
        problem = "the request was refused. Check the model's settings and tools."
    else:
        kind = ErrorKind.TIMEOUT
        problem = "the provider gave no whole answer. Try again later."
    # Redact before shortening, which could leave half of a key behind.
    header_words = [word for value in headers.values() for word in str(value).split()]
    detail = redacted(detail, getattr(model.provider and model.provider.client, "api_key", None), *header_words)[:500]
    message = redacted(f"The request to {model.model_name!r} failed: {problem}")
    causes = []
    if status:
        causes.append(f"HTTP {status}")
    if detail:
        causes.append(detail)
    if causes:
        message += f" ({': '.join(causes)})"
    if is_overflow(error):
        return ContextOverflow(message, stated_window(error))
    return error_class(message, kind, _retry_after(error))


def _detail(error: Exception) -> str:
    """Return the provider's own description of an error, which may be nested in the response's body."""
    body = getattr(error, "body", None)
    while isinstance(body, dict):
        inner = body.get("message") or body.get("error")
        if not inner:
            break
        body = inner
    if body:
        return str(body)
    if isinstance(error, exceptions.ModelHTTPError):  # Its text would only repeat the status and the model's name.
        return ""
    return str(error)


def _retry_after(error: Exception) -> float | None:
    """Return the seconds that the provider asked us to wait before a retry, or None if it did not say."""
    # The library reads whole seconds and dates, but not the fractions that some servers send.
    headers = getattr(error, "headers", None) or {}
    if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get("retry-after-ms", "")):  # OpenAI and Azure send this.
        return float(headers["retry-after-ms"]) / 1000
    header = headers.get("retry-after", "")
    if re.fullmatch(r"\d{1,9}\.\d+", header):
        return float(header)
    return getattr(error, "retry_after", None)
