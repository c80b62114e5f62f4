"""Speed and comfort measurements."""
