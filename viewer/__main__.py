"""`python -m viewer [OPTIONS]` in a clone: installs the dependencies, including CUDA, and runs `stylevr-view`."""

import sys

from viewer.bootstrap import install_project, prepare_system, run_process

prepare_system()
sys.exit(run_process(install_project("cuda") / "stylevr-view", *sys.argv[1:]))
