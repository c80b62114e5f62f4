"""Scene data, loading and collision queries. Nothing here uses OpenGL."""
