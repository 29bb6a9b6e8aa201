"""Passes in a row, under the options of one command or call."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from xrewrite.errors import ModelError, UsageError
from xrewrite.registry import PASSES, all_rules, parse_passes
from xrewrite.rewrites.engine.journal import JournalContext
from xrewrite.rewrites.engine.options import Options
from xrewrite.targets import find_target


class Pipeline:
    def __init__(
        self,
        passes: Iterable[str | ModulePass] = (),
        options: Options = Options(),  # noqa: B008
        *,
        opset: int | None = None,
        extra_rules: Iterable[Any] = (),
    ) -> None:
        """A text is a pipeline, as in `a,b{key=value}`. Passes get the options that they lack."""
        self.options, self.opset, self.extra_rules = options, opset, tuple(extra_rules)
        steps = [self._with_options(step, given) for step, given in _parsed(passes)]
        self._check([options, *(step for step in steps if isinstance(step, Options))])
        self.steps = [step for step in steps if step.name not in options.skip]
        if opset is not None:
            self._check_opset(opset)
            self.steps.insert(0, self._own_pass("raise-opset", to=opset))
        named = (step for step in reversed(steps) if isinstance(step, Options))
        self.final_options = next((s for s in named if s.runtime != options.runtime), options)
        """For what follows the passes: a pass may name the runtime, where the command doesn't."""

    def _with_options(self, step: ModulePass, given: Collection[str]) -> ModulePass:
        if not isinstance(step, Options):
            return step
        shared = {field.name: getattr(self.options, field.name) for field in fields(Options)}
        if step.name == "optimize":
            shared |= {"opset": self.opset, "extra_rules": self.extra_rules}
        changes = {name: value for name, value in shared.items() if name not in given}
        for name in ("dims", "skip", "keep"):
            changes[name] = (*shared[name], *getattr(step, name))
        return replace(step, **changes)

    def _own_pass(self, name: str, **arguments: Any) -> ModulePass:
        return self._with_options(PASSES[name]()(**arguments), ())

    def _check(self, all_options: list[Options]) -> None:
        """A name that is mistyped is an error, even if no pass would ask for it."""
        for options in all_options:
            find_target(options)
        self.keep = {name for options in all_options for name in options.keep}
        self.sizes = {k: v for options in all_options for k, v in options.sizes.items()}
        if skipped := {name for options in all_options for name in options.skip}:
            rules = (*self.extra_rules, *(rule for _, rule in all_rules()))
            if unknown := skipped - {*PASSES, *(rule.name for rule in rules)}:
                raise UsageError(
                    f"--skip: there is no pass or rule {min(unknown)!r} (see --list-rules)"
                )

    def _check_opset(self, opset: int) -> None:
        for step in self.steps:
            own = vars(step).get("to" if step.name == "raise-opset" else "opset")
            if step.name in PASSES and own not in (None, opset):
                raise UsageError(f"--opset is {opset}, but {step.name} is to write opset {own}")

    def run(self, context: JournalContext, module: ModuleOp) -> None:
        for step in self.steps:
            self.run_step(context, step, module)

    def run_step(self, context: JournalContext, step: ModulePass, module: ModuleOp) -> None:
        if step.name in PASSES:
            _apply(context, step, module)  # the tests verify after ours
            return
        from xrewrite.rewrites.engine.foreign import obeying

        with obeying(self.options, context.journal, module):
            _apply(context, step, module, verify=True)

    def lower(self, context: Context, module: ModuleOp, *, is_from_onnx: bool = False) -> None:
        """Make any module fit to be written as ONNX."""
        if not is_from_onnx:
            _apply(context, PASSES["legalize-onnx"]()(), module)
        if any(op.name.startswith("xrw.") for op in module.walk()):
            shared = {
                field.name: getattr(self.final_options, field.name) for field in fields(Options)
            }
            _apply(context, PASSES["lower-xrw"]()(**shared), module)


def _parsed(passes: Iterable[str | ModulePass]) -> Iterator[tuple[ModulePass, Collection[str]]]:
    """Each pass, with the fields that it was given."""
    for step in passes:
        if isinstance(step, str):
            yield from parse_passes(step)
        else:
            yield step, [f.name for f in fields(step) if getattr(step, f.name) != f.default]


def _apply(context: Context, step: ModulePass, module: ModuleOp, *, verify: bool = False) -> None:
    try:
        step.apply(context, module)
        if verify:
            module.verify()
    except DiagnosticException as error:
        raise ModelError(f"{step.name} failed: {error}") from None
    except Exception as error:
        if not type(step).__module__.startswith("xdsl."):
            raise
        # xDSL's passes refuse a module, or miss a tool, with any kind of exception.
        raise ModelError(f"{step.name} failed: {str(error) or type(error).__name__}") from error
