"""Pin everything that a cell's build downloads."""
