"""What the commands share: errors, exit status, and text for people."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable
from typing import BinaryIO, NoReturn

from xrewrite.errors import UsageError, XrewriteError


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")


def printable(text: str) -> str:
    """Names come from models, and must not steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def tell(text: str) -> None:
    print(text if text.isprintable() else printable(text), file=sys.stderr)


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal() or int(size) >= 1 << 31:
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, got {text!r}")
    return name, int(size)


def emit_with_progress(stream: BinaryIO, chunks: Iterable[bytes], size: int) -> None:
    if not sys.stderr.isatty() or size < 1 << 26:
        stream.writelines(chunks)
        return
    from tqdm import tqdm

    with tqdm(desc="writing", total=size, unit="B", unit_scale=True, delay=0.5, leave=False) as bar:
        for chunk in chunks:
            bar.update(stream.write(chunk))


def exit_status(program: str, command: Callable[[], None]) -> int:
    try:
        command()
        sys.stdout.flush()
    except XrewriteError as error:
        tell(f"{program}: error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        tell(f"{program}: error: out of memory")
        return 1
    except BrokenPipeError:  # as with `| head`
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def run_process(main: Callable[[], int]) -> NoReturn:
    """IR is millions of linked objects that live until the end: neither scan nor free them."""
    gc.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files go
    status = main()
    sys.stderr.flush()
    os._exit(status)
