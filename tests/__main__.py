"""`python -m tests [PYTEST OPTIONS]` in a clone: installs the dependencies and runs the tests."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

from viewer.bootstrap import ROOT, install_project, prepare_system, run_process

# Compiling only what is imported, and only once, is quickest. pip reads this "0" as: do not compile.
os.environ["PIP_NO_COMPILE"] = "0"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
prepare_system("g++")
with ThreadPoolExecutor() as executor:
    if sys.platform == "linux" and os.geteuid() == 0 and shutil.which("apt-get"):
        # Without Monado its tests skip, or in CI fail.
        executor.submit(run_process, "bash", ROOT / "tests" / "monado" / "setup.sh")
    scripts_directory = install_project("test")
# The tests under Wine share one installation, so they run serially.
xdist_options = [] if "wine" in sys.argv else ["--numprocesses=2", "--dist=worksteal"]
if xdist_options:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or torch's threads spin against the other worker's
    os.environ["PYTHONIOENCODING"] = "utf-8"  # on Windows a worker cannot start from a path with accents otherwise
sys.exit(run_process(scripts_directory / "python", "-m", "pytest", *xdist_options, *sys.argv[1:]))
