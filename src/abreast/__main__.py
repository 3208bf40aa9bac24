"""`python -m abreast` is the `abreast` command."""

from abreast.cli.main import main

main()
