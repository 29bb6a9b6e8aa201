"""What other packages add, through the entry points of the group `xrewrite.extensions`.

Each names a module. Importing it may register shapes and costs, and it may have `RULES` for `-O`,
`TARGETS` for `--runtime`, and `PROFILES`, a dictionary from a name to a hardware profile's path.
"""

from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from xrewrite.errors import UsageError


@cache
def installed() -> tuple[ModuleType, ...]:
    from importlib.metadata import entry_points

    modules = []
    for entry in sorted(entry_points(group="xrewrite.extensions"), key=lambda entry: entry.name):
        try:
            modules.append(entry.load())
        except Exception as error:
            raise UsageError(f"the extension {entry.value} can't be loaded: {error}") from error
    return tuple(modules)


def rules() -> list[Any]:
    return [rule for module in installed() for rule in getattr(module, "RULES", ())]


def targets() -> dict[str, Any]:
    return {cls.name: cls for module in installed() for cls in getattr(module, "TARGETS", ())}


def profiles() -> dict[str, Path]:
    tables = (getattr(module, "PROFILES", {}) for module in installed())
    return {name: Path(path) for table in tables for name, path in table.items()}
