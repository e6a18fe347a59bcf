"""Measures a recipe on labelled pictures. It begins in `evaluate`."""
