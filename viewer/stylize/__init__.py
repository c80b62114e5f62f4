"""Stylizes views of the scene and keeps the result fixed to its surfaces, within the frame budget."""
