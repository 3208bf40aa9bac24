"""The `abreast` command."""
