"""What all ONNX ops share: declared inputs and attributes, labels, and the verifier.

These are plain `Operation` classes. IRDL would take ten times as long to define and to verify
them, and can't say that an input became optional, or an attribute an input, in some opset.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar, cast

from xdsl.dialects.builtin import DictionaryAttr, NoneType
from xdsl.ir import Attribute, Operation, OpResult, OpTraits, SSAValue
from xdsl.pattern_rewriter import RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait, NoMemoryEffect, OpTrait
from xdsl.utils.exceptions import VerifyException

from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.attributes import from_builtin, to_python
from xrewrite.dialects.onnx.elements import BY_TYPE
from xrewrite.dialects.onnx.types import split_tensor_type
from xrewrite.dialects.undecided import MalformedOpError, expect

OPSETS = "onnx.opsets"
"""On the module, and on a local function: the version of each domain."""

DEFAULT_OPSET = 22
"""For text that states none. Each unsuffixed name of onnx-mlir has its meaning in this opset."""

T = TypeVar("T")


def opsets_of(op: Operation) -> dict[str, int]:
    """The versions that the nearest enclosing function or module states."""
    scope: Operation | None = op
    while scope is not None:
        if isinstance(stated := scope.attributes.get(OPSETS), DictionaryAttr):
            versions = {domain: to_python(version) for domain, version in stated.data.items()}
            if not all(isinstance(version, int) for version in versions.values()):
                raise VerifyException(f"the versions in {OPSETS} must be integers")
            return versions
        scope = scope.parent_op()
    return {}


def opset_of(op: Operation) -> int:
    versions = opsets_of(op)
    return versions.get("", versions.get("ai.onnx", DEFAULT_OPSET))


class Input:
    """An operand that must be there."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __get__(self, op: "OnnxOp", owner: object = None) -> SSAValue:
        return op.operands[self.index]


class OptionalInput:
    """An operand that may be left off the end, or be of type `none`."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __get__(self, op: "OnnxOp", owner: object = None) -> SSAValue | None:
        return op.input(self.index)


class Attr(Generic[T]):
    """An attribute, read as a Python value. With `...` for its default it is required."""

    def __init__(self, kind: type | tuple[type, ...], default: Any = None, key: str = "") -> None:
        self.kind, self.default, self.key = kind, default, key

    def __set_name__(self, owner: object, name: str) -> None:
        self.key = self.key or name

    def __get__(self, op: "OnnxOp", owner: object = None) -> T:
        return op.attr(self.key, self.default)

    def verify(self, op: "OnnxOp") -> None:
        value = op.attr(self.key, self.default)
        if value is ...:
            raise VerifyException(f"the attribute {self.key} is missing")
        if value is not self.default and not _is_of_kind(value, self.kind):
            raise VerifyException(f"the attribute {self.key} can't be {op.properties[self.key]}")


def _is_of_kind(value: Any, kind: type | tuple[type, ...]) -> bool:
    """The kind `tuple` is a list of integers."""
    return isinstance(value, kind) and (kind is not tuple or all(type(n) is int for n in value))


def integer(default: Any = ..., key: str = "") -> Attr[int]:
    return Attr(int, default, key)


def real(default: Any = ...) -> Attr[float]:
    return Attr((float, int), default)


def string(default: Any = ...) -> Attr[str]:
    return Attr(str, default)


def integers(key: str = "") -> Attr[tuple[int, ...] | None]:
    return Attr(tuple, None, key)


class Simplifiable(HasCanonicalizationPatternsTrait):
    """Gives xDSL's `canonicalize` the patterns of whoever loads the dialect."""

    sources: ClassVar[set[Callable[[], RewritePattern]]] = set()

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return tuple(source() for source in cls.sources)


def traits(*members: OpTrait) -> OpTraits:
    return OpTraits(lambda: (*members, Simplifiable()))


class OnnxOp(Operation):
    """An ONNX node. Its attributes are the op's properties, and its labels the op's attributes."""

    op_type: ClassVar[str]
    domain: ClassVar[str] = ""
    spelled_opsets: ClassVar[range | None] = None
    """For an old spelling such as `SoftmaxV11`, the opsets that it stands for."""

    traits = traits(NoMemoryEffect())

    input_count: ClassVar[range] = range(1 << 31)
    output_count: ClassVar[range] = range(1 << 31)
    same_element: ClassVar[slice | None] = None
    """The operands that have the element type of the first result."""
    region_names: ClassVar[tuple[str, ...]] = ()

    _required: ClassVar[tuple[int, ...]] = ()
    _attrs: ClassVar[tuple[Attr[Any], ...]] = ()

    def __init_subclass__(cls) -> None:
        if cls.__name__.endswith("Op") and "op_type" not in vars(cls):
            cls.op_type = cls.__name__.removesuffix("Op")
            cls.name = f"onnx.{cls.op_type}"
        bases = reversed(cls.__mro__[: cls.__mro__.index(OnnxOp)])
        members = [member for base in bases for member in vars(base).values()]
        cls._attrs = tuple(member for member in members if isinstance(member, Attr))
        cls._required = tuple(member.index for member in members if isinstance(member, Input))

    @classmethod
    def create(
        cls,
        *,
        properties: Mapping[str, Attribute] = {},
        attributes: Mapping[str, Attribute] = {},
        **parts: Any,
    ) -> Self:
        """Text has ONNX attributes in `<{...}>` or in `{...}`; they all become properties."""
        inherent, discardable = dict(properties), {}
        for key, attribute in attributes.items():
            if "." in key or key == labels.NODE_NAME:
                discardable[key] = labels.as_label(key, attribute)
            else:
                inherent[key] = attribute
        if (name := inherent.pop(labels.NODE_NAME, None)) is not None:
            discardable[labels.NODE_NAME] = labels.as_label(labels.NODE_NAME, name)
        inherent = {key: from_builtin(attribute) for key, attribute in inherent.items()}
        return super().create(properties=inherent, attributes=discardable, **parts)

    @property
    def key(self) -> str:
        """The op's name in tables: `MatMul`, or `com.microsoft.FastGelu`."""
        return self.op_type

    @property
    def standard_name(self) -> str | None:
        """The op's type if it is of the default domain, even if we only carry the op."""
        return None if self.domain else self.op_type

    @property
    def inputs(self) -> list[SSAValue | None]:
        return [None if type(value.type) is NoneType else value for value in self._operands]

    def input(self, index: int) -> SSAValue | None:
        if index >= len(self._operands):
            return None
        value = self._operands[index]
        return None if type(value.type) is NoneType else value

    def required_input(self, index: int) -> SSAValue:
        if (value := self.input(index)) is None:
            raise MalformedOpError(f"input {index} is missing")
        return value

    @property
    def output(self) -> OpResult:
        return self.results[0]

    def attr(self, key: str, default: Any = None) -> Any:
        attribute = self.properties.get(key)
        return default if attribute is None else to_python(attribute)

    # No verifier has seen the attributes that a class doesn't declare, so these check their kinds.

    def _checked_attr(self, key: str, kind: type | tuple[type, ...], default: object) -> Any:
        if not _is_of_kind(value := self.attr(key, default), kind):
            raise MalformedOpError(f"the attribute {key} is missing, or of the wrong kind")
        return value

    def int_attr(self, key: str, default: int | None = None) -> int:
        """Without a default it is required, here and below."""
        return self._checked_attr(key, int, default)

    def count_attr(self, key: str, default: int | None = None) -> int:
        """A positive integer."""
        expect((count := self.int_attr(key, default)) > 0)
        return count

    def ints_attr(self, key: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
        return self._checked_attr(key, tuple, default)

    def float_attr(self, key: str, default: float | None = None) -> float:
        return self._checked_attr(key, (float, int), default)

    def string_attr(self, key: str, default: str | None = None) -> str:
        return self._checked_attr(key, str, default)

    @property
    def node_name(self) -> str:
        return labels.label(self, labels.NODE_NAME, "")

    @property
    def result_infos(self) -> tuple[labels.ValueInfo, ...]:
        return labels.value_infos(self, labels.RESULTS, len(self.results))

    def describe(self) -> str:
        """How a message refers to the node: by its own name, or else by its first result's."""
        name = self.node_name
        if not name and self.results:
            hint = self.output.name_hint
            name = self.result_infos[0].name or (f"%{hint}" if hint else "")
        return f"{self.key} {name!r}" if name else self.key

    def verify_(self) -> None:
        _verify_count("inputs", len(self._operands), self.input_count)
        _verify_count("outputs", len(self.results), self.output_count)
        for index in self._required:
            if self.input(index) is None:
                raise VerifyException(f"input {index} is missing")
        for attr in self._attrs:
            attr.verify(self)
        if self.region_names and len(self.regions) != len(self.region_names):
            raise VerifyException(f"it needs the regions {', '.join(self.region_names)}")
        if self.same_element is not None:
            _verify_elements(tuple(self._operands)[self.same_element])

    def emit_error(self, message: str, underlying_error: Exception) -> NoReturn:
        """Name the node, where xDSL would print the whole module."""
        if not isinstance(underlying_error, VerifyException):
            raise underlying_error
        raise InvalidOpError(self, str(underlying_error)) from None


class InvalidOpError(VerifyException):
    def __init__(self, op: OnnxOp, cause: str) -> None:
        super().__init__(f"{op.describe()}: {cause}")
        self.op = op


def _verify_count(what: str, count: int, allowed: range) -> None:
    if count not in allowed:
        bound = f"at least {allowed[0]}" if count < allowed[0] else f"at most {allowed[-1]}"
        expected = allowed[0] if len(allowed) == 1 else bound
        raise VerifyException(f"it has {count} {what}, but takes {expected}")


def _verify_elements(values: Sequence[SSAValue]) -> None:
    if len(values) < 2:
        return
    types = {id(value.type): value.type for value in values}.values()
    if len(types) > 1:
        parts = filter(None, map(split_tensor_type, types))
        known = {BY_TYPE[element] for element, _ in parts if element in BY_TYPE}
        if len(known) > 1:
            listed = " and ".join(sorted(str(element.type) for element in known))
            raise VerifyException(f"its inputs must have one element type, but have {listed}")


def producer(value: SSAValue | None, kind: type[T]) -> T | None:
    """The op that computes `value`, if it is of that kind."""
    op = getattr(value, "op", None)
    return cast(T, op) if kind in type(op).__mro__ else None
