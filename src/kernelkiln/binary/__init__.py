"""ELF files and CUDA fat binaries, read from their headers and never loaded."""
