"""Running a model before and after rewriting."""

import zlib
from collections.abc import Iterator, Mapping

from xdsl.dialects.builtin import ModuleOp

from xrewrite.checking.agreement import Difference, Outputs, compare, nudge
from xrewrite.checking.inputs import InputMaker
from xrewrite.checking.session import Feed, RunError, Session
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.families import Random
from xrewrite.dialects.onnx.ops import DropoutOp
from xrewrite.errors import CheckError
from xrewrite.rewrites.engine.target import Target

_NUDGES = 8


class Baseline:
    """What the original model gives. Modules must be ready to write as ONNX."""

    def __init__(
        self,
        module: ModuleOp,
        target: Target,
        feed: Feed | None = None,
        dims: Mapping[str, int] = {},
    ) -> None:
        self.module, self.target = _repeatable(module), target
        self.feeds: list[Feed] = []
        self.outputs: list[Outputs] = []
        try:
            with Session(self.module, target) as session:
                trials = InputMaker(self.module, dims).trials() if feed is None else [iter([feed])]
                failures = [self._run_first(session, candidates) for candidates in trials]
        except RunError as error:
            raise CheckError(
                f"{target.installed()[0]} can't load the original model: {error}"
            ) from None
        if not self.feeds:
            hint = "on the inputs that were tried; give --inputs" if feed is None else "on --inputs"
            raise CheckError(f"the original model fails {hint}. {failures[0]}")

    def _run_first(self, session: Session, candidates: Iterator[Feed]) -> RunError | None:
        failure = None
        for feed in candidates:
            try:
                self.outputs.append(session.run(feed))
            except RunError as error:
                failure = failure or error
            else:
                self.feeds.append(feed)
                return None
        return failure

    def compare(self, module: ModuleOp) -> list[Difference]:
        """Raises `RunError` if `module` doesn't run."""
        return compare(self.outputs, self._run(_repeatable(module)), self._nudged_runs())

    def _run(self, module: ModuleOp) -> list[Outputs]:
        with Session(module, self.target) as session:
            return [session.run(feed) for feed in self.feeds]

    def _nudged_runs(self) -> Iterator[list[Outputs]]:
        for seed in range(_NUDGES):
            try:
                yield self._run(nudge(self.module, seed))
            except RunError:
                continue  # a constant decided a size


def _repeatable(module: ModuleOp) -> ModuleOp:
    """A copy in which each random op has a seed, which depends only on its name."""
    copy = module.clone()
    for op in copy.walk():
        if isinstance(op, Random) and op.is_random and "seed" not in op.properties:
            seed = zlib.crc32(op.describe().encode()) % (1 << 24)
            op.properties["seed"] = from_python(seed if isinstance(op, DropoutOp) else float(seed))
    signature = graphs.signature_of(block := graphs.main_graph(copy).body.block)
    inputs = [
        info._replace(name=info.name or value.name_hint or f"input_{value.index}")
        for info, value in zip(signature.inputs, block.args)
    ]
    graphs.set_signature(block, signature._replace(inputs=inputs))
    return copy
