"""Dimensions as polynomials over the input's named dimensions.

`==` means equal at every input size, 0 and 1 included; `!=` means only that this is not proven.
"""

import functools
import hashlib
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping

from xrewrite.dialects.undecided import MalformedOpError, NotKnownError, UndecidedError

MAX_DIM = (1 << 31) - 1
"""The one assumption: no dimension is larger at run time."""

_MAX_SPELLING = 600


class TooComplexError(NotKnownError):
    """An expression that would be too long to be of use."""


class Atom(str):
    """A factor that doesn't expand: a symbol, or a function of dimensions. Its text is its key."""

    kind: str
    args: "tuple[Dim, ...]"
    name: str
    """What the model calls a symbol."""
    low: int
    high: int


Monomial = tuple[Atom, ...]


class Expr:
    """A polynomial that is not a constant, in a canonical form."""

    __slots__ = ("_products", "_sums", "high", "key", "low", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        # Layers are alike, so the same few results are asked for again and again.
        self._sums: dict[Dim, Dim] = {0: self}
        self._products: dict[Dim, Dim] = {1: self}
        self.low = self.high = 0
        words = []
        for monomial in sorted(terms, key=lambda m: (-len(m), m)):
            low = high = coefficient = terms[monomial]
            for atom in monomial:
                corners = low * atom.low, low * atom.high, high * atom.low, high * atom.high
                low, high = min(corners), max(corners)
            self.low += low
            self.high += high
            number = [] if monomial and abs(coefficient) == 1 else [str(abs(coefficient))]
            words += "-" if coefficient < 0 else "+", " * ".join([*number, *monomial])
        self.key = ("-" if words[0] == "-" else "") + " ".join(words[1:])
        if len(self.key) > _MAX_SPELLING:
            raise TooComplexError

    def __repr__(self) -> str:
        return self.key

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __add__(self, other: "Dim") -> "Dim":
        if other not in self._sums:
            terms = dict(self.terms)
            for monomial, coefficient in _terms(other).items():
                terms[monomial] = terms.get(monomial, 0) + coefficient
            self._sums[other] = _polynomial(terms)
        return self._sums[other]

    def __mul__(self, other: "Dim") -> "Dim":
        if other not in self._products:
            terms: dict[Monomial, int] = {}
            for left, a in self.terms.items():
                for right, b in _terms(other).items():
                    monomial = tuple(sorted(left + right))
                    terms[monomial] = terms.get(monomial, 0) + a * b
            self._products[other] = _polynomial(terms)
        return self._products[other]

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return 0 if self == other else self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(other, self)


Dim = int | Expr
Shape = tuple[Dim, ...]


def _terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): dim + 0}


def _polynomial(terms: Mapping[Monomial, int]) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Expr(terms) if any(terms) else terms.get((), 0)


def _atom(text: str, kind: str, args: Shape, low: int, high: int, name: str = "") -> Dim:
    if low == high:
        return low
    atom = Atom(text)
    atom.kind, atom.args, atom.low, atom.high, atom.name = kind, args, low, high, name
    return Expr({(atom,): 1})


def _call(kind: str, args: Iterable[Dim], low: int, high: int) -> Dim:
    args = tuple(args)
    if len(text := f"{kind}({', '.join(map(str, args))})") <= _MAX_SPELLING // 2:
        return _atom(text, kind, args, low, high)
    # It still equals what is spelled alike, and the other sizes of its tensor stay known.
    return _atom(f"?{hashlib.sha256(text.encode()).hexdigest()[:16]}", "unknown", (), low, high)


def symbol(name: str, least: int = 0, namesakes: int = 0) -> Dim:
    """The size of one axis of an input. Quotes keep a name like `a + b` apart from the sum.

    A name is a hint, and proves nothing: the axis differs from the `namesakes` before it.
    """
    text = name if name.isidentifier() else repr(name)
    return _atom(f"{text}#{namesakes}" if namesakes else text, "symbol", (), least, MAX_DIM, name)


def unknown(number: int) -> Dim:
    """A dimension that equals nothing but itself."""
    return _atom(f"?{number}", "unknown", (), 0, MAX_DIM)


def low(dim: Dim) -> int:
    return dim.low if isinstance(dim, Expr) else dim


def high(dim: Dim) -> int:
    return dim.high if isinstance(dim, Expr) else dim


def of_atom(atom: Atom) -> Dim:
    return Expr({(atom,): 1})


def as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((monomial, coefficient),) = dim.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def _args(dim: Dim, kind: str) -> Shape:
    atom = as_atom(dim)
    return atom.args if atom is not None and atom.kind == kind else ()


def broadcast_parts(dim: Dim) -> Shape:
    return _args(dim, "broadcast") or (dim,)


def leaves(dim: Dim) -> set[Atom]:
    """The named and unknown dimensions that `dim` depends on."""
    atoms = {atom for monomial in _terms(dim) for atom in monomial}
    return {
        leaf for a in atoms for leaf in ([a] if not a.args else set().union(*map(leaves, a.args)))
    }


def product(dims: Iterable[Dim]) -> Dim:
    number, symbolic = 1, None
    for dim in dims:
        if isinstance(dim, Expr):
            symbolic = dim if symbolic is None else symbolic * dim
        else:
            number *= dim
    return number if symbolic is None else symbolic * number


def total(dims: Iterable[Dim]) -> Dim:
    return sum(dims, 0)


def static(shape: Iterable[Dim | None] | None) -> tuple[int, ...] | None:
    """The shape, if all of it is numbers."""
    if shape is None:
        return None
    shape = tuple(shape)
    numbers = tuple(dim for dim in shape if type(dim) is int)
    return numbers if len(numbers) == len(shape) else None


def at_least(a: Dim, b: Dim) -> bool:
    return (
        low(a) >= high(b)
        or low(a - b) >= 0
        or any(at_least(a, arg) for arg in _args(b, "min"))
        or any(at_least(arg, b) for arg in _args(a, "max"))
    )


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b, a):
        return a
    if at_least(a, b):
        return b
    return _call("min", sorted((a, b), key=str), min(low(a), low(b)), min(high(a), high(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    if at_least(b, a):
        return b
    return _call("max", sorted((a, b), key=str), max(low(a), low(b)), max(high(a), high(b)))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with a = q * b."""
    if b == 0:
        return None
    if isinstance(b, int):
        terms = _terms(a)
        if any(coefficient % b for coefficient in terms.values()):
            return None
        return _polynomial({monomial: c // b for monomial, c in terms.items()})
    quotient: Dim = 0
    lead = max(b.terms, key=lambda m: (len(m), m))
    while isinstance(a, Expr):
        first = max(a.terms, key=lambda m: (len(m), m))
        if a.terms[first] % b.terms[lead] or any(first.count(x) < lead.count(x) for x in lead):
            return None
        rest = list(first)
        for atom in lead:
            rest.remove(atom)
        step = _polynomial({tuple(rest): a.terms[first] // b.terms[lead]})
        quotient, a = quotient + step, a - step * b
    return quotient if a == 0 else None


def _floor_divide(a: Dim, b: Dim) -> Dim:
    """`b` must be positive wherever the model runs at all."""
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if low(b) < 0 or b == 0:
        raise NotKnownError
    if isinstance(b, Expr):
        return _call("floordiv", (a, b), min(low(a), 0), max(high(a), 0))
    whole = _polynomial({m: c // b for m, c in _terms(a).items() if not m or c % b == 0})
    rest = a - whole * b
    common = math.gcd(b, *(c for m, c in _terms(rest).items() if m))
    rest, b = _polynomial({m: c // common for m, c in _terms(rest).items()}), b // common
    return whole + _call("floordiv", (rest, b), low(rest) // b, high(rest) // b)


def ceil_divide(a: Dim, b: int) -> Dim:
    return (a + (b - 1)) // b


def if_zero(dim: Dim, otherwise: Dim) -> Dim:
    """`dim`, but `otherwise` where that is 0: what Reshape makes of a size."""
    if low(dim) > 0 or zero_implies_zero(dim, otherwise):
        return dim
    if dim == 0:
        return otherwise
    return _call(
        "ifzero", (dim, otherwise), min(low(otherwise), 1), max(high(dim), high(otherwise))
    )


def if_any(count: Dim, dim: Dim, otherwise: Dim) -> Dim:
    """`dim`, but `otherwise` where `count` is 0."""
    if low(count) > 0 or dim == otherwise:
        return dim
    if count == 0:
        return otherwise
    bounds = min(low(dim), low(otherwise)), max(high(dim), high(otherwise))
    return _call("ifany", (count, dim, otherwise), *bounds)


def zero_implies_zero(cause: Dim, effect: Dim) -> bool:
    if cause == effect or effect == 0 or low(cause) > 0:
        return True
    if not isinstance(cause, Expr):
        return False
    if len(cause.terms) > 1:
        return exact_quotient(effect, cause) is not None
    (factors,) = cause.terms
    return all(
        factor.low > 0 or all(any(_vanishes(a, factor) for a in m) for m in _terms(effect))
        for factor in factors
    )


def _vanishes(atom: Atom, zero: Atom) -> bool:
    """Whether `atom` is 0 when `zero` is."""
    if atom == zero:
        return True
    if atom.kind == "broadcast":
        parts = zero.args if zero.kind == "broadcast" else (of_atom(zero),)
        return set(parts) <= set(atom.args)
    return zero.kind == "ifzero" and as_atom(zero.args[0]) == atom


def broadcast(a: Dim, b: Dim) -> Dim:
    """What two dimensions broadcast to, on every run in which they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise MalformedOpError(f"{a} and {b} don't broadcast")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    parts = {*broadcast_parts(a), *broadcast_parts(b)}
    kept = sorted((p for p in parts if not any(_yields_to(p, q) for q in parts)), key=str)
    if len(kept) == 1:
        return kept[0]
    return _call("broadcast", kept, min(map(low, kept)), max(map(high, kept)))


def _yields_to(dim: Dim, other: Dim) -> bool:
    """Whether `dim` must be `other` or 1 if the two broadcast."""
    if _args(dim, "ifzero")[:1] == (other,):
        return True
    bounds = _args(dim, "min")
    return other in bounds and all(bound == other or low(bound) >= 1 for bound in bounds)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape != result:
            rank = max(len(result), len(shape))
            left, right = ((1,) * (rank - len(s)) + s for s in (result, shape))
            result = tuple(map(broadcast, left, right))
    return result


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "ifany": lambda count, a, b: a if count else b,
    "ifzero": lambda a, b: a or b,
    "broadcast": lambda *sizes: 0 if 0 in sizes else max(sizes),
}


def evaluate(dim: Dim, size_of: Callable[[Atom], int]) -> int:
    """The value of `dim`, given those of its `leaves`."""

    def value(atom: Atom) -> int:
        args = [evaluate(arg, size_of) for arg in atom.args]
        return _FUNCTIONS[atom.kind](*args) if args else size_of(atom)

    if isinstance(dim, int):
        return dim
    return sum(c * math.prod(map(value, monomial)) for monomial, c in dim.terms.items())


def solve(dim: Dim, size: int) -> tuple[Atom, int] | None:
    """The one leaf of a growing expression, and its largest value at which that is `size`."""
    if len(found := leaves(dim)) != 1:
        return None

    def value(guess: int) -> int:
        return evaluate(dim, lambda _: guess)

    largest = bisect_right(range(MAX_DIM), size, key=value) - 1
    return (found.pop(), largest) if 0 < largest < MAX_DIM - 1 and value(largest) == size else None


_SIMPLIFYING: dict[str, Callable[..., Dim]] = {
    "min": minimum,
    "max": maximum,
    "floordiv": _floor_divide,
    "ifany": if_any,
    "ifzero": if_zero,
    "broadcast": lambda *parts: functools.reduce(broadcast, parts),
}


def substituted(dim: Dim, replacement: Callable[[Atom], Dim | None]) -> Dim:
    """`dim` with each atom that has a replacement replaced, and simplified again."""

    def factor(atom: Atom) -> Dim:
        if (found := replacement(atom)) is not None:
            return found
        args = tuple(substituted(arg, replacement) for arg in atom.args)
        return of_atom(atom) if args == atom.args else _SIMPLIFYING[atom.kind](*args)

    if isinstance(dim, int):
        return dim
    return total(c * product(map(factor, monomial)) for monomial, c in dim.terms.items())


@functools.lru_cache(maxsize=4096)
def by_name(dim: Dim) -> Dim:
    """What `dim` is if axes of one name are equal. That is good for a cost, but not for a proof."""
    if "#" not in str(dim):
        return dim
    try:
        return substituted(dim, lambda atom: symbol(atom.name) if atom.kind == "symbol" else None)
    except UndecidedError:
        return dim
