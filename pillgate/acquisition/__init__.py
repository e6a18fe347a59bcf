"""Cameras, the three ways to look at a belt, and the objects on it."""
