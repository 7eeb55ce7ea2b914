"""Classify images. The same as `jaxdigits infer`."""

import sys

from jaxdigits.cli import main

if __name__ == "__main__":
    main(["infer", *sys.argv[1:]])
