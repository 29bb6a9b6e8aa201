"""One package for each runtime, and the way from a name to its `Target`."""

import re
from importlib import import_module
from typing import TYPE_CHECKING

from xrewrite import entry_points
from xrewrite.costmodel.behavior import Behavior
from xrewrite.errors import UsageError, choices
from xrewrite.rewrites.engine.options import Options
from xrewrite.rewrites.engine.target import Target

if TYPE_CHECKING:
    from xrewrite.costmodel.machine import Machine

SHIPPED = {"portable": "Portable", "onnxruntime": "OnnxRuntime", "openvino": "OpenVino"}
"""The module of each has this class."""

_SPEC = re.compile(r"\s*(.*?)\s*(?:==\s*(\d{1,9})\.(\d{1,9})(?:\.(?:\d+|\*))?\s*)?", re.DOTALL)


def all_targets() -> list[type[Target]]:
    return [*map(_target_class, SHIPPED), *entry_points.targets().values()]


def _target_class(name: str) -> type[Target]:
    if name in SHIPPED:
        return getattr(import_module(f"{__name__}.{name}"), SHIPPED[name])
    if name not in (added := entry_points.targets()):
        if re.search(r"[=<>@]", name):
            raise UsageError(f"bad runtime {name!r}: give a version as in onnxruntime==1.20")
        raise UsageError(f"there is no runtime {name!r}{choices(name, [*SHIPPED, *added])}")
    return added[name]


def find_target(options: Options) -> Target:
    spec = _SPEC.fullmatch(options.runtime)
    assert spec is not None
    name, major, minor = spec.groups()
    cls, device = _target_class(name), "cpu"
    if options.hardware is not None or name not in SHIPPED:
        from xrewrite.costmodel.hardware import load_hardware  # most runs need no profile

        device = load_hardware(options.hardware or cls.default_hardware).device
    is_compiled = name == "portable" if options.fused_kernels is None else options.fused_kernels
    version = (int(major), int(minor)) if major else None
    return cls(version, device=device, is_compiled=is_compiled)


def machines_for(options: Options) -> "list[Machine]":
    """Where the result must not be slower. The first is the one that it is made for."""
    from xrewrite.costmodel.hardware import load_hardware
    from xrewrite.costmodel.machine import Machine

    target = find_target(options)
    hardware = load_hardware(options.hardware or target.default_hardware)
    if not (members := target.stands_for()):
        return [Machine(hardware, target.behavior, options.threads)]
    machines = [Machine(hardware, behavior_of(hardware.timed_in, hardware.device), options.threads)]
    for other in members:
        if other.name not in hardware.timed_in and hardware.device == "cpu":
            profile = load_hardware(other.default_hardware)
            machines.append(Machine(profile, other.behavior, options.threads))
    return machines


def behavior_of(names: tuple[str, ...], device: str) -> Behavior:
    """Of the runtimes that a profile's kernels were timed in. An unknown one adds nothing."""
    behavior = Behavior()
    for name in names:
        if name in SHIPPED or name in entry_points.targets():
            behavior = behavior.combined_with(_target_class(name)(device=device).behavior)
        elif name == "pytorch":  # no target, but the source of the shipped GPU timings
            behavior = behavior._replace(strided_views=True)
    return behavior
