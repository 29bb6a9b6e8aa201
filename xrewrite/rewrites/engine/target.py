"""What rewrites and checks may ask of a runtime. `xrewrite.targets` has the answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.costmodel.behavior import Behavior
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.history import KNOWN_OPSETS, Obstacle
from xrewrite.errors import UsageError

if TYPE_CHECKING:
    from xrewrite.rewrites.attention.forms import Form
    from xrewrite.rewrites.engine.rules import Rule

Version = tuple[int, int]


class SessionOptions(NamedTuple):
    optimize: bool = False
    """Whether the runtime's own optimizations are on, if it can do without them."""
    threads: int = 0
    """0 leaves the choice to the runtime."""
    provider: str = "CPU"


class Runner:
    """A loaded model."""

    input_names: Sequence[str]

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def repeater(self, feed: Mapping[str, Any]) -> Callable[[], object]:
        """A run to be timed, whose results nobody reads."""
        return partial(self.run, feed)


class Target:
    """A runtime. These defaults are of one that loads any standard op, and fuses nothing."""

    name: ClassVar[str]
    default_hardware: ClassVar[str] = "cpu"
    """The profile of its kernels' times."""
    runs_as_written: ClassVar[bool] = False
    """Whether its optimizations can be turned off."""

    max_opset: int = KNOWN_OPSETS[-1]
    """The newest that it loads, with the IR version that goes with it."""
    raises_opset_to: int = 0
    """How far `-O` may raise a model's opset, when a rewrite that pays needs a newer op."""
    may_lose_variance: bool = False
    """Whether its LayerNormalization may take the variance from the squares of its input."""
    may_be_quantized: bool = False
    """Whether what `-O` writes for it may go on to a quantizer."""
    behavior: Behavior = Behavior()

    def __init__(
        self, version: Version | None = None, *, device: str = "cpu", is_compiled: bool = False
    ) -> None:
        self.version = version
        self.device = device
        """`cpu` or `gpu`, as the hardware profile says."""
        self.is_compiled = is_compiled
        """Whether a compiler reads the result, and generates a kernel for each `xrw` op."""

    def __str__(self) -> str:
        return f"{self.name} {version_text(self.version)}" if self.version else self.name

    # What loads

    def has_kernel(self, key: str, opset: int, element: Element | None = None) -> bool:
        """Whether rules may make such a node. `element` is that of its first input, if known."""
        return "." not in key

    def obstacles(self, op: OnnxOp, own: int, facts: Facts) -> Iterable[Obstacle]:
        """The opsets in which it would mishandle `op`, which is of the opset `own`."""
        return ()

    def why_not_read(self, value: SSAValue, reader: Operation, facts: Facts) -> str | None:
        """The fault that would show if a rewrite gave `value` this reader."""
        return None

    def oldest_versions(self, module: ModuleOp) -> Mapping[str, Version | None]:
        """By runtime: the first known version that runs `module`, or None if none does."""
        return {}

    # What it wants

    def rules(self) -> "Sequence[Rule]":
        """They join `--kernel-select`."""
        return ()

    def attention_forms(self) -> "Sequence[Form] | None":
        """The ways in which attention may run, of which the cheapest is taken. None: the usual."""
        return None

    def stands_for(self) -> "Sequence[Target]":
        """If it is no runtime itself: those that may run the result. None may lose by a rewrite."""
        return ()

    # Running a model

    def installed(self) -> tuple[str, str]:
        """The name and the version of the library that `load` uses."""
        raise UsageError(f"the runtime {self.name} can't run models here")

    def load(self, path: Path, options: SessionOptions) -> Runner:
        """Any exception, here or in a run, counts as the runtime's refusal."""
        raise UsageError(f"the runtime {self.name} can't run models here")


def version_text(version: Version) -> str:
    return ".".join(map(str, version))
