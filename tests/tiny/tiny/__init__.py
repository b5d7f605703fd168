"""One kernel, in the module _C."""
