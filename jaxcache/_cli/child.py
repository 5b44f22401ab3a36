"""Runs a command so that each signal reaches it once, whether it is sent to us or to our group.

A signal does not say to whom it was sent. So a bystander in the group tells whether it got it too.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

# It inherits the blocked signals, and so misses none while it starts. The pause is for a scheduler,
# which signals a job's processes one by one.
_BYSTANDER = """
import _signal, _thread, os, sys, time
seen = {}
def listen():
    while True:
        number = _signal.sigwait(map(int, sys.argv[1:]))
        seen[number] = time.monotonic()
_thread.start_new_thread(listen, ())
while asked := os.read(0, 1):
    time.sleep(0.05)
    os.write(1, b"y" if time.monotonic() - seen.pop(asked[0], -9) < 1 else b"n")
"""


def wait_for(command: list[str], environment: dict[str, str]) -> int:
    if sys.platform == "win32":  # The console sends Ctrl-C to the program too.
        signal.signal(signal.SIGINT, lambda *_: None)
        # Windows looks beside our interpreter before PATH, and so finds a venv's base Python.
        program = shutil.which(command[0]) or command[0]
        return subprocess.call([program, *command[1:]], env=environment, close_fds=False)
    names = ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM")
    passed_on = {getattr(signal, f"SIG{name}") for name in names}
    signal.signal(signal.SIGCHLD, lambda *_: None)  # One that is ignored may not be waited for.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*passed_on, signal.SIGCHLD})
    with subprocess.Popen(
        [sys.executable, "-IS", "-c", _BYSTANDER, *(str(int(each)) for each in passed_on)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as bystander:
        child = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )
        while child.poll() is None:
            number = signal.sigwait({*passed_on, signal.SIGCHLD})
            if number != signal.SIGCHLD and not _has_reached(child, number, bystander):
                child.send_signal(number)
        bystander.kill()
    if child.returncode < 0:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-child.returncode})
    return child.returncode


def _has_reached(
    child: subprocess.Popen[bytes], number: int, bystander: subprocess.Popen[bytes]
) -> bool:
    assert bystander.stdin and bystander.stdout
    with contextlib.suppress(OSError):
        bystander.stdin.write(bytes([number]))
        return bystander.stdout.read(1) == b"y" and os.getpgid(child.pid) == os.getpgrp()
    return False
