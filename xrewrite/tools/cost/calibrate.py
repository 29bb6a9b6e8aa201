"""`--calibrate`: fitting a hardware profile."""

import argparse
import dataclasses
import platform
import statistics
from pathlib import Path

from tqdm import tqdm

from xrewrite.costmodel.calibration import fit
from xrewrite.costmodel.hardware import SHIPPED, load_hardware, save_hardware
from xrewrite.costmodel.predictor import predict
from xrewrite.costmodel.timings import read_timings
from xrewrite.errors import UsageError, printable
from xrewrite.paths import file_path
from xrewrite.runtime.kernel_timings import kernels, time_kernel
from xrewrite.runtime.session import Options, onnxruntime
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
        start, options = (
            load_hardware(args.hardware or "cpu"),
            Options(False, args.threads, args.provider),
        )
        version = onnxruntime().__version__
        progress = tqdm(list(kernels()), "timing", unit="kernel", disable=None, leave=False)
        samples = [time_kernel(kernel, options) for kernel in progress]
        name = "cpu"
        source = (
            f"Fitted to {len(samples)} kernels timed in onnxruntime {version} "
            f"({args.provider}, {plural(args.threads, 'thread')}, {platform.machine()})."
        )
    sheets = () if start.fit_peaks else [s for s in start.sources if not s.startswith("Fitted to")]
    hardware = dataclasses.replace(fit(samples, start), name=name, sources=(*sheets, source))
    save_hardware(hardware, output)
    error = statistics.mean(
        abs(predict(work, hardware).seconds / time - 1) for work, time in samples
    )
    tell(f"{output}: mean error {error:.1%} on the kernels fitted; use it with --hardware {output}")
