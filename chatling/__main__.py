"""`python -m chatling`."""

from chatling.cli import main

main()
