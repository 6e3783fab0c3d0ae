"""`python -m repage` is the `repage` command."""

import sys

from repage._cli import main

sys.exit(main())
