"""Plain data, settings and errors that every other package uses."""
