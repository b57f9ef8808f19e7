"""How every command ends: a fault in the input or on the disk is one line, and only a bug shows a traceback."""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Callable

from pr_support.errors import InputError


def run(main: Callable[[], object]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' texts are printed, whatever the terminal can show
    # Full collections walk all that torch and transformers define: a second while they load, and another at the exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    # As an exception, SIGTERM removes unfinished output on its way out.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except (InputError, OSError) as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)
