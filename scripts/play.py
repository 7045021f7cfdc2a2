"""The same as `lit-rl play`."""

import sys

from lit_rl.cli import main

if __name__ == "__main__":
    main(["play", *sys.argv[1:]])
