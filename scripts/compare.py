"""The same as `lit-rl compare`."""

import sys

from lit_rl.cli import main

if __name__ == "__main__":
    main(["compare", *sys.argv[1:]])
