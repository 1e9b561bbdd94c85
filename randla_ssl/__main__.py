"""Run the command line with `python -m randla_ssl`."""

from randla_ssl.cli import main

main()
