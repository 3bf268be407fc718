"""The commands with their flags, and the `WAKELINE_*` variables."""

import inspect
import re
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, get_args

import pytest
import typer
from pydantic import Field, create_model

import wakeline
from tests.promises import snapshots
from tests.promises.snapshots import RECORD, hold_lines
from wakeline.server.cli.commands import cli
from wakeline.server.settings import Settings

HERE = Path(__file__).parent


def choices(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation]
    return [value for each in get_args(annotation) for value in choices(each)]


def command_lines(command, name="wakeline"):
    """Types come from the function, since Typer's releases differ in how they keep them."""
    annotations = inspect.signature(command.callback).parameters
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = [each for each in command.params if each not in arguments]
    yield f"{name} takes arguments, from {sum(each.required for each in arguments)} to {len(arguments)}"
    for number, each in enumerate(arguments, 1):
        default = "" if each.default in (None, ...) or each.required else f", by default {each.default}"
        yield f"{name} argument {number} is {(each.metavar or each.name).strip('[]').upper()}{default}"
    yield f"{name} needs no flag" + "".join(f" but {each.opts[0]}" for each in flags if each.required)
    for each in flags:
        for flag in (*each.opts, *each.secondary_opts):
            default = f", by default {each.default}" if each.default not in (None, ...) else ""
            yield f"{name} {flag}" + ("" if each.is_flag else f" VALUE{default}")
            yield from (f"{name} {flag} takes {value!r}" for value in choices(annotations[each.name].annotation))
    for word, each in getattr(command, "commands", {}).items():
        yield from command_lines(each, f"{name} {word}")


def setting_lines(settings):
    for name, field in settings.model_fields.items():
        variable = f"{settings.model_config['env_prefix']}{name}".upper()
        if name != "mongo_driver":  # Motor's support will end.
            yield f"{variable} is by default {'unset' if field.default in (None, '') else field.default}"
        yield from (f"{variable} takes {value!r}" for value in get_args(field.annotation) if isinstance(value, str))
        if field.annotation in (int, float):
            bounds = {key: getattr(it, key) for it in field.metadata for key in ("ge", "gt", "le") if hasattr(it, key)}
            yield f"{variable} goes from {bounds.get('ge', bounds.get('gt', '-inf'))} to {bounds.get('le', 'inf')}"


def other_variables():
    """Those that the code reads by name."""
    source = "".join(path.read_text(encoding="utf-8") for path in Path(wakeline.__file__).parent.rglob("*.py"))
    names = set(re.findall(r'environ\.get\("WAKELINE_(\w+)"', source))
    return [f"WAKELINE_{name} is read" for name in names if name.lower() not in Settings.model_fields]


def test_the_commands_are_as_promised():
    hold_lines(HERE / "commands.txt", [*command_lines(typer.main.get_command(cli))])


def test_the_settings_are_as_promised():
    hold_lines(HERE / "settings.txt", [*setting_lines(Settings), *other_variables()])


def lines_of(function):
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return [*command_lines(typer.main.get_command(app))]


Size, Few = Enum("Size", {"S": "s", "L": "l"}), Enum("Few", {"S": "s"})


def first(file: str, size: Size | None = None, skip: int = 0): ...
def renamed(file: str, size: Size | None = None, drop: int = 0): ...
def other_default(file: str, size: Size | None = None, skip: int = 1): ...
def fewer_choices(file: str, size: Few | None = None, skip: int = 0): ...
def one_more_argument(file: str, to: str, size: Size | None = None, skip: int = 0): ...
def needed_flag(file: str, to: Annotated[str, typer.Option()], size: Size | None = None, skip: int = 0): ...
def grown(file: str, to: Annotated[str | None, typer.Argument()] = None, size: Size | None = None, skip: int = 0): ...


def with_setting(**fields):
    return [*setting_lines(create_model("Changed", __base__=Settings, **fields))]


@pytest.fixture
def promised(tmp_path, monkeypatch, announce):
    """Records some lines, and goes on recording."""

    def record(lines):
        (path := tmp_path / "promised.txt").touch()
        hold_lines(path, lines)
        return path

    monkeypatch.setattr(snapshots, "RECORDING", True)
    return record


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (lines_of(first), lines_of(renamed), "--skip"),
        (lines_of(first), lines_of(other_default), "by default 0"),
        (lines_of(first), lines_of(fewer_choices), "takes 'l'"),
        (lines_of(first), lines_of(one_more_argument), "from 1 to 1"),
        (lines_of(first), lines_of(needed_flag), "needs no flag"),
        (with_setting(colour=(str, "red")), with_setting(), "WAKELINE_COLOUR"),
        (with_setting(), with_setting(host=(str, "localhost")), "WAKELINE_HOST"),
        (with_setting(), with_setting(port=(int, Field(8000, ge=1, le=65535))), "PORT goes from 0"),
        (with_setting(), with_setting(log_format=(Literal["text"], "text")), "takes 'json'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_break_of_a_command_or_a_setting_fails_and_is_not_recorded(promised, old, new, said):
    path = promised(old)
    with pytest.raises(pytest.fail.Exception, match=f"(?s)This breaks.*{said}"):
        hold_lines(path, new)
    assert path.read_text().splitlines() == sorted(old)


@pytest.mark.parametrize(
    ("old", "new"),
    [(lines_of(first), lines_of(grown)), (with_setting(), with_setting(port=(int, Field(8000, ge=0))))],
    ids=["an optional argument", "a wider range"],
)
def test_an_addition_to_a_command_or_a_setting_fails_until_it_is_recorded(promised, monkeypatch, old, new):
    path = promised(old)
    with monkeypatch.context() as patch, pytest.raises(pytest.fail.Exception, match=RECORD):
        patch.setattr(snapshots, "RECORDING", False)
        hold_lines(path, new)
    hold_lines(path, new)
    assert path.read_text().splitlines() == sorted(new)
