"""`python -m skewlight`."""

from skewlight.cli.main import main

main()
