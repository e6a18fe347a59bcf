"""The daemon's part of `pillgate qualify`: it makes every observation itself, and records it."""
