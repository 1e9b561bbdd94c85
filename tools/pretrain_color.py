"""Run colorization pretraining. This script is equivalent to `randla-ssl pretrain`."""

import sys

from randla_ssl.cli import main

if __name__ == "__main__":
    main(["pretrain", *sys.argv[1:]])
