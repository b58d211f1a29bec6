"""`python -m fastls`."""

import sys

from fastls.cli import main

if __name__ == "__main__":
    sys.exit(main())
