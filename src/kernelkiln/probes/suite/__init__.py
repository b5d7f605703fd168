"""One probe to a file. The runner reads their capitalised settings without importing them."""
