"""The formats that kiln stores. Each carries a version."""
