"""The ways in which a program leaves a worker behind. Each writes the worker's pid to the file `pid`."""

import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.serving import eventually
from tests.support.tools import needs

_POPEN = """
import subprocess as s
print(s.Popen(["sleep", "600"], stdout=s.DEVNULL, stderr=s.DEVNULL).pid)
"""
_DAEMON = """
import os
if not os.fork():
    os.setsid()
    if pid := os.fork():
        print(pid, flush=True)
        os._exit(0)
    os.closerange(0, 256)
    os.execvp("sleep", ["sleep", "600"])
os.wait()
"""
_UNREF = """
const worker = require("child_process").spawn("sleep", ["600"], {stdio: "ignore", detached: true});
worker.unref();
console.log(String(worker.pid));
"""
LEAVING = {
    "a redirected &": "sleep 600 >/dev/null 2>&1 & echo $! > pid",
    "Popen": f"{sys.executable} -S -c '{_POPEN}' > pid",
    "a double fork": f"{sys.executable} -S -c '{_DAEMON}' > pid",
    "Node": f"node -e '{_UNREF}' > pid",
}


def leftover(how):
    needs(how != "Node" or shutil.which("node"), "Node.js")
    return LEAVING[how]


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def worker():
    """Its pid. It does not outlive the test."""
    pid = int(eventually(lambda: Path("pid").exists() and Path("pid").read_text()))
    try:
        yield pid
    finally:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).cwd() == str(Path.cwd()):
                process.kill()
