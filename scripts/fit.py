"""The same as `lit-rl fit`."""

import sys

from lit_rl.cli import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
