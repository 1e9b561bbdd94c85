"""Run weakly supervised training. This script is equivalent to `randla-ssl train-weak`."""

import sys

from randla_ssl.cli import main

if __name__ == "__main__":
    main(["train-weak", *sys.argv[1:]])
