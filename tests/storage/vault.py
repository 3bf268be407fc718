"""An app with secrets, and the classes that it had before."""

from typing import Annotated

from pydantic import SecretBytes, SecretStr

from wakeline import App, Entity, Key


class Login(Entity):
    password: SecretStr


class Vault(Entity):
    name: Annotated[str, Key]
    token: SecretStr = SecretStr("")
    blob: SecretBytes = SecretBytes(b"")
    text: str = ""
    logins: list[Login] = []


def plain_vault():
    """Return the class as it was when its token was ordinary text."""

    class Vault(Entity):
        name: Annotated[str, Key]
        token: str
        text: str = ""

    return Vault


app = App(entities=[Vault])
