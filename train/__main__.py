"""`python -m train`, which is `stylevr-train`."""

import sys

from train.cli import main

sys.exit(main())
