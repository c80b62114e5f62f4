"""One module a command: argument parsing and error reporting only."""
