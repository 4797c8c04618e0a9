"""`python -m quorum`."""

from quorum.cli import main

main()
