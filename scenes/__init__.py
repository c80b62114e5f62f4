"""Shipped scenes and the code that builds them; installs as `viewer.scenes`."""
