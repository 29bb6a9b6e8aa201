"""What `xrewrite-opt` says when it is done: what changed, and where the result can go."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from xrewrite.atomic import statuses
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.base import OPSETS, opset_of
from xrewrite.formats.loading import Model
from xrewrite.rewrites.engine.journal import Journal
from xrewrite.rewrites.engine.target import Target, Version, version_text
from xrewrite.tools.console import format_bytes, plural


class Summary:
    """Nodes add up over the pieces of a split file. The rest is of the last piece."""

    def __init__(self, source: Path, target: Target) -> None:
        self.source, self.target = source, target
        self.nodes_before = self.nodes_after = self.bytes_before = 0
        self.opset_before = self.opset_after = 0
        self.oldest_versions: Mapping[str, Version | None] = {}

    def before(self, model: Model) -> None:
        self.nodes_before += _count_nodes(model.module)
        self.bytes_before = sum(s.st_size for s in statuses([self.source, *model.data_files]))
        self.opset_before = opset_of(model.module)

    def after(self, module: ModuleOp, *, is_onnx: bool) -> None:
        self.nodes_after += _count_nodes(module)
        # Lowering to other dialects drops the opset.
        self.opset_after = max(
            opset_of(module) if OPSETS in module.attributes else 0, self.opset_before
        )
        self.oldest_versions = self.target.oldest_versions(module) if is_onnx else {}

    def lines(self, journal: Journal, bytes_after: int) -> Iterator[str]:
        parts = [
            plural(journal.counts().total(), "rewrite"),
            f"{self.nodes_before:,} -> {plural(self.nodes_after, 'node')}",
        ]
        if bytes_after and self.bytes_before:
            parts.append(f"{format_bytes(self.bytes_before)} -> {format_bytes(bytes_after)}")
        if self.opset_after != self.opset_before:
            parts.append(f"opset {self.opset_before} -> {self.opset_after}")
        yield f"{self.source}: {', '.join(parts)}"
        for name, version in self.oldest_versions.items():
            if version is None:
                yield f"  too new for any known version of {name}"
            else:
                yield f"  loads in {name} {version_text(version)} or later"
        if journal.has_final_form:
            yield "  this is the runtime's final form: quantize first, or convert to float16 first"

    def warnings(self) -> Iterator[str]:
        """Rewrites never go past the version that is named, so the input is the cause."""
        target, pinned = self.target, self.target.version
        needed = self.oldest_versions.get(target.name, pinned)
        if pinned and (needed is None or needed > pinned):
            yield f"{self.source} is too new for {target}, and so is the result"
        elif self.opset_after > target.max_opset and not self.oldest_versions:
            yield f"{self.source} has a newer opset than {target} loads, {target.max_opset}"


def _count_nodes(module: ModuleOp) -> int:
    return sum(map(graphs.is_node, graphs.all_ops(module)))
