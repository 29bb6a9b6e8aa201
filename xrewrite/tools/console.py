"""What the commands share: errors, exit status, and text for people."""

import argparse
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from typing import BinaryIO, NoReturn

from xrewrite.errors import UsageError, XrewriteError, located, printable


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")

    def print_help(self, file: object = None) -> None:
        show(self.format_help())


def tell(text: str) -> None:
    with suppress(OSError):  # there is nowhere left to complain
        print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def standard_output() -> Generator[BinaryIO]:
    with located("standard output"):
        yield sys.stdout.buffer
        sys.stdout.flush()


def show(text: str) -> None:
    with standard_output() as stream:
        stream.write(encoded(text, stream))


def encoded(text: str, stream: BinaryIO) -> bytes:
    """The name of a file may not be UTF-8."""
    return (printable(text) if stream.isatty() else text).encode(errors="backslashreplace")


def format_count(count: float, unit: str = "") -> str:
    prefixes = ["", *"kMGTP"]
    while count >= 999.5 and len(prefixes) > 1:
        count, prefixes = count / 1000, prefixes[1:]
    return f"{count:.3g} {prefixes[0]}{unit}".rstrip()


def format_bytes(count: float) -> str:
    return format_count(count, "B")


def format_seconds(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.2f} s"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    if int(text) > sys.maxsize:
        raise argparse.ArgumentTypeError(f"expected at most {sys.maxsize}, got {text}")
    return int(text)


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal() or int(size) >= 1 << 31:
        raise argparse.ArgumentTypeError(
            f"expected NAME=SIZE, with a whole size below 2^31, got {text!r}"
        )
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
        show("")  # flushes what an extension may have printed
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
