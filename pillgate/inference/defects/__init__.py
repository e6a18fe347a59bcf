"""Outlines, measures and names the defects of a rejected tablet. Nothing here changes a verdict."""
