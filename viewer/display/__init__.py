"""Frame outputs and input sources: a headset, a desktop window or an offscreen display."""
