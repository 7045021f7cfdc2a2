"""The same as `lit-rl export`."""

import sys

from lit_rl.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
