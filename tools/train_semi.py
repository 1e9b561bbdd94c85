"""Run semi-supervised training. This script is equivalent to `randla-ssl train-semi`."""

import sys

from randla_ssl.cli import main

if __name__ == "__main__":
    main(["train-semi", *sys.argv[1:]])
