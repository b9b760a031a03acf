"""The public names and signatures. Programs rely on each line of interface.txt: only add to it."""

import inspect
from enum import Enum
from importlib.util import find_spec
from pathlib import Path

import typer

import dualflat
from dualflat.cli import _app


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def describe(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from describe(f"{name}.{member}", getattr(thing, member))
    elif not inspect.isclass(thing):
        yield name + signature(thing)
    elif issubclass(thing, Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in thing)
    elif issubclass(thing, tuple):
        yield f"{name}{thing._fields}"
    elif issubclass(thing, Exception):
        yield f"{name}: {thing.__base__.__name__}"
    else:
        yield name + ("()" if thing.__init__ is object.__init__ else signature(thing.__init__))
        yield from members(name, thing)


def members(name, cls):
    """List a class's own members, and leave to a public base class those that it has."""
    bases = (dualflat.geometry.Geometry, dualflat.families.Family)
    inherited = {
        m for base in bases if cls is not base and issubclass(cls, base) for m in dir(base)
    }
    ours = {m for base in cls.__mro__ if base.__module__.startswith("dualflat") for m in vars(base)}
    for member in sorted(ours - inherited):
        if not member.startswith("_") and not member.endswith("_request"):
            value = getattr(cls, member)
            yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def interface(extras=True):
    yield from describe("dualflat", dualflat)
    for name in ("optax", "plot", "torch") if extras else ():
        yield from describe(f"dualflat.{name}", getattr(dualflat, name))
    group = typer.main.get_command(_app)
    yield from (f"dualflat {flag}" for option in group.params for flag in option.opts)
    for name, command in group.commands.items():
        yield from (f"dualflat {name} {flag}" for option in command.params for flag in option.opts)


def test_the_interface_is_as_pinned():
    pinned = (Path(__file__).parent / "interface.txt").read_text("utf-8").splitlines()
    extras = all(find_spec(name) for name in ("matplotlib", "optax", "torch"))
    needy = () if extras else ("dualflat.optax.", "dualflat.plot.", "dualflat.torch.")
    assert list(interface(extras)) == [line for line in pinned if not line.startswith(needy)]


if __name__ == "__main__":
    print(*interface(), sep="\n")
