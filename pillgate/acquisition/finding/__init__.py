"""What is belt and what is an object, on a coarse grid of cells."""
