"""What the commands share: errors, exit status, and text for people."""

import argparse
import sys
from collections.abc import Callable, Iterable
from typing import BinaryIO, NoReturn

from xrewrite.errors import UsageError, XrewriteError


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")


def printable(text: str) -> str:
    """Names come from models, and must not steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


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
    return f"{count:,} {noun}{'s' * (count != 1)}"


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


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
