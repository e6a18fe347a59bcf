"""What this PC can hold, measured on a recipe alone: no camera, PLC or configuration."""
