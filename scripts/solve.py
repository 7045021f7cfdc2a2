"""The same as `lit-rl solve`."""

import sys

from lit_rl.cli import main

if __name__ == "__main__":
    main(["solve", *sys.argv[1:]])
