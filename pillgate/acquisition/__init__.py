"""Cameras, the endless strip, and the objects on it."""
