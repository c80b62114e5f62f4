"""The application: assets, the frame and the frame loop."""
