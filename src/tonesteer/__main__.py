"""`python -m tonesteer`."""

from tonesteer._cli import main

main()
