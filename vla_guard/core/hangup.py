"""Letting a program save its episodes when its terminal closes or it is told to stop."""

import signal
import sys
import threading


def exit_on_hangup() -> None:
    """Turn SIGHUP and SIGTERM into `SystemExit`, so that `with` blocks and exit handlers run.

    A signal that the program handles or ignores itself, as under nohup, is left alone.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    # Windows has no SIGHUP.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, frame: sys.exit(128 + received))
