"""The process that fine-tunes a style while the viewer runs."""
