"""The cost of a whole model."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim
from xrewrite.analysis.facts import Facts
from xrewrite.costmodel.bindings import Bindings
from xrewrite.costmodel.comparing import has_cold_weights
from xrewrite.costmodel.counting import WORK_RULES, weight_bytes, work_of
from xrewrite.costmodel.estimate import Cost, Estimate, Unknown
from xrewrite.costmodel.machine import Machine
from xrewrite.costmodel.runtime_fusion import fused_kernels
from xrewrite.costmodel.work import Work, evaluated
from xrewrite.dialects.onnx import families, graphs
from xrewrite.dialects.onnx.attributes import to_python
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import INT64
from xrewrite.dialects.onnx.structure import ConstantOp, IfOp, LoopOp, ScanOp
from xrewrite.dialects.onnx.tensors import Tensor


class GraphCost:
    def __init__(self, module: ModuleOp, machine: Machine) -> None:
        self.module, self.machine, self.hardware = module, machine, machine.hardware
        self.body = graphs.main_graph(module).body.blocks[0]
        self.facts = Facts(by_name=True)
        self.facts.converge(module)
        self.works = {op: work_of(op, self.facts) for op in self.body.walk() if graphs.is_node(op)}
        self.kernels = fused_kernels(self.body, self.facts, machine.behavior)
        stored = (op.tensor for op in self.body.walk() if isinstance(op, ConstantOp))
        defaults = (
            to_python(i.default) for i in graphs.signature_of(self.body).inputs if i.default
        )
        self.weights = [t for t in (*stored, *defaults) if isinstance(t, Tensor)]
        self._is_cold = has_cold_weights(module, self.hardware)

    def estimate(self, source: str, given: Mapping[str, int]) -> Estimate:
        sizes = Bindings(self.module, self.facts, given)
        estimate = Estimate(source, self.hardware, threads=self.machine.threads)
        for item in self._costs(self.body, sizes):
            if isinstance(item, Cost):
                estimate.ops.append(item)
            else:
                estimate.unknown.append(item)
        estimate.figures = {
            "parameters": sum(t.size for t in self.weights if t.element is not INT64),
            "weight_bytes": sum(tensor.nbytes for tensor in self.weights),
            "peak_activation_bytes": self._peak_activations(sizes),
        }
        estimate.sizes = {sizes.name_of(leaf): size for leaf, size in sizes.chosen.items()}
        estimate.assumed = [sizes.name_of(a) for a in sizes.chosen if sizes.given_size(a) is None]
        works = [work for work in self.works.values() if work]
        if not any(op.regions for op in self.works):
            for field in ("flops", "matrix_flops", "bytes"):
                estimate.formulas |= _formula(field, (getattr(w, field) for w in works), sizes)
        return estimate

    def _costs(self, block: Block, sizes: Bindings) -> Iterator[Cost | Unknown]:
        for op in filter(self.works.__contains__, block.ops):
            key = op.key if isinstance(op, OnnxOp) else op.name
            name = _name(op) if isinstance(op, OnnxOp) else ""
            if (work := self.works[op]) is not None:
                yield self._cost(op, name, key, work, sizes)
            elif isinstance(op, IfOp):
                yield from self._branch(op, sizes)
            elif (trips := self._trip_count(op)) is not None:
                for item in self._costs(op.regions[0].block, sizes):
                    yield _repeated(item, sizes(trips)) if isinstance(item, Cost) else item
            else:
                yield Unknown(name, key, _why_unknown(op))

    def _cost(self, op: Operation, name: str, key: str, work: Work[Dim], sizes: Bindings) -> Cost:
        cold_bytes = weight_bytes(op, work, self.facts) if self._is_cold else 0
        counts = evaluated(work, sizes)._replace(cold_bytes=cold_bytes)
        cost = Cost.of(name, key, counts, self.machine)
        if (kernel := self.kernels.get(op, work)) is None:
            return cost._replace(seconds=0.0, bound="fused")
        if kernel is not work:
            cost = cost._replace(**self.machine.predict(evaluated(kernel, sizes))._asdict())
        return cost

    def _branch(self, op: IfOp, sizes: Bindings) -> list[Cost | Unknown]:
        """The branch that is taken, or else the slower one."""
        branches = [list(self._costs(region.block, sizes)) for region in op.regions]
        match self.facts[op.condition].entries:
            case (condition,) if condition is not None:
                return branches[0 if sizes(condition) else 1]
            case _:
                slower = max(
                    branches, key=lambda b: sum(c.seconds for c in b if isinstance(c, Cost))
                )
                other = branches[slower is branches[0]]
                return [*slower, *(item for item in other if isinstance(item, Unknown))]

    def _trip_count(self, op: Operation) -> Dim | None:
        """For a Loop, the most that it may take."""
        if isinstance(op, LoopOp) and (limit := op.input(0)):
            trips = (self.facts[limit].entries or (None,))[0]
            return None if trips is None or dims.low(trips) >= dims.MAX_DIM else trips
        if isinstance(op, ScanOp) and op.operands and (shape := self.facts.shape(op.operands[-1])):
            return shape[(op.scan_input_axes or (0,))[-1] % len(shape)]
        return None

    def _peak_activations(self, sizes: Bindings) -> int:
        """With nodes run in order, each buffer freed after its last use, and views sharing one."""
        buffers: dict[SSAValue, SSAValue] = {value: value for value in self.body.args}
        first_use = dict.fromkeys(self.body.args, 0)
        last_use: dict[SSAValue, int] = {}
        for time, op in enumerate(self.body.ops):
            for inner in op.walk() if op.regions else [op]:
                last_use.update(
                    (buffers[value], time) for value in inner.operands if value in buffers
                )
            if isinstance(op, families.Reshaping):
                buffers |= {op.output: buffers[op.x]} if op.x in buffers else {}
            elif op in self.works:
                buffers |= {result: result for result in op.results}
                first_use |= dict.fromkeys(op.results, time)
        changes = Counter[int]()
        for value, start in first_use.items():
            fact = self.facts[value]
            if fact.element and fact.shape is not None:
                size = fact.element.byte_count(math.prod(map(sizes, fact.shape)))
                changes[start] += size
                changes[last_use.get(value, start) + 1] -= size
        return max(accumulate(changes[time] for time in sorted(changes)), default=0)


def _name(op: OnnxOp) -> str:
    return op.node_name or next((info.name for info in op.result_infos), "")


def _repeated(cost: Cost, times: int) -> Cost:
    fields = ("flops", "matrix_flops", "bytes", "seconds", "calls")
    return cost._replace(**{field: getattr(cost, field) * times for field in fields})


def _why_unknown(op: Operation) -> str:
    if isinstance(op, LoopOp | ScanOp):
        return "the number of iterations is not known"
    return "its shapes are not known" if WORK_RULES.get(op) else "there is no rule for this op"


def _formula(field: str, terms: Iterable[Dim], sizes: Bindings) -> dict[str, str]:
    """Nothing where the sum is too long to be of use."""
    try:
        total = dims.total(term * count for term, count in Counter(terms).items())
    except dims.TooComplexError:
        return {}
    names = {
        str(leaf): repr(sizes.name_of(leaf))
        for leaf in dims.leaves(total)
        if leaf.kind == "unknown"
    }
    return {field: re.sub(r"\?\d+", lambda match: names.get(match[0], match[0]), str(total))}
