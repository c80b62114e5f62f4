"""Scene file readers. Each returns a `Model`: objects in file coordinates, before placement in the world."""
