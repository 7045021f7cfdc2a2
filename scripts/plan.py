"""The same as `lit-rl plan`."""

import sys

from lit_rl.cli import main

if __name__ == "__main__":
    main(["plan", *sys.argv[1:]])
