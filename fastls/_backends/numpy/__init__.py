"""The readable reference: whole-array NumPy."""
