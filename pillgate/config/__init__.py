"""The station's YAML file: its model, and its loader."""
