"""How every command ends: a fault in the input or on the disk is one line, and only a bug shows a traceback."""

import io
import sys
from collections.abc import Callable

from pr_support.errors import InputError


def run(main: Callable[[], object]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' texts are printed, whatever the terminal can show
    try:
        main()
    except (InputError, OSError) as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
