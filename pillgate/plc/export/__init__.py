"""Gives the programs in `programs/` in the forms that other makers' tools import."""
