"""`--calibrate`: fitting a hardware profile."""

import argparse
import dataclasses
import platform
import statistics
from pathlib import Path

from tqdm import tqdm

from xrewrite.checking.kernel_timings import kernels, time_kernel
from xrewrite.costmodel.calibration import fit
from xrewrite.costmodel.hardware import SHIPPED, load_hardware, save_hardware
from xrewrite.costmodel.predictor import predict
from xrewrite.costmodel.timings import read_timings
from xrewrite.errors import CheckError, UsageError, printable
from xrewrite.paths import file_path
from xrewrite.rewrites.engine.options import Options
from xrewrite.rewrites.engine.target import SessionOptions
from xrewrite.targets import find_target
from xrewrite.tools import machine_flags
from xrewrite.tools.checking import warn_of_another_version
from xrewrite.tools.clashes import refuse_clashes, side_inputs
from xrewrite.tools.console import plural, tell


def calibrate(args: argparse.Namespace) -> None:
    if args.files:
        raise UsageError("--calibrate takes no model")
    timings = Path(args.calibrate) if args.calibrate else None
    output = args.output_file or file_path(f"{timings.stem if timings else 'cpu'}.toml")
    refuse_clashes(others=[*side_inputs(args), *filter(None, [timings])], report=output)
    if timings:
        default = timings.stem if timings.stem in SHIPPED else "cpu"
        start, samples = load_hardware(args.hardware or default), read_timings(timings)
        name = printable(timings.stem)
        source = f"Fitted to {len(samples)} timings in {printable(timings.name)}."
    else:
        target = find_target(options := Options(**machine_flags.given(args)))
        warn_of_another_version(target)
        runtime, version = target.installed()
        is_cpu = args.provider.upper().startswith("CPU")
        start = dataclasses.replace(
            load_hardware(args.hardware or target.default_hardware),
            timed_in=(runtime,),
            threads=options.threads,
            device="cpu" if is_cpu else "gpu",
        )
        timed = SessionOptions(False, options.threads, args.provider)
        progress = tqdm(list(kernels()), "timing", unit="kernel", disable=None, leave=False)
        samples = [sample for each in progress if (sample := time_kernel(each, target, timed))]
        if not samples:
            raise CheckError(f"{runtime} ran none of the kernels")
        name = "cpu"
        source = (
            f"Fitted to {len(samples)} kernels timed in {runtime} {version} "
            f"({args.provider}, {plural(options.threads, 'thread')}, {platform.machine()})."
        )
    sheets = () if start.fit_peaks else [s for s in start.sources if not s.startswith("Fitted to")]
    hardware = dataclasses.replace(fit(samples, start), name=name, sources=(*sheets, source))
    save_hardware(hardware, output)
    error = statistics.mean(
        abs(predict(work, hardware).seconds / time - 1) for work, time in samples
    )
    tell(f"{output}: mean error {error:.1%} on the kernels fitted; use it with --hardware {output}")
