"""The same as `lit-rl sweep`."""

import sys

from lit_rl.cli import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
