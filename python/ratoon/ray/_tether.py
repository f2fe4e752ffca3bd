"""`python _tether.py PARENT COMMAND...` becomes the command, which Linux kills when its parent thread ends.

It is a program of its own because a process with threads can run no Python between fork and exec.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        sys.exit(f"prctl: {os.strerror(ctypes.get_errno())}")
    if os.getppid() != int(sys.argv[1]):
        sys.exit("the replica has already ended")
    # Ray's workers block some, and a child inherits that.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.execv(sys.argv[2], sys.argv[2:])
