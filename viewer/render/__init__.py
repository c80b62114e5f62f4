"""Scene rasterisation: batching, lighting, shadows, skinning and 360° media."""
