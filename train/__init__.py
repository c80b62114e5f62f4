"""Training of style nets: the only package that imports torch."""
