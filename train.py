"""Train a classifier. The same as `jaxdigits train`."""

import sys

from jaxdigits.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
