"""Shipped styles; installs as `viewer.models`."""
