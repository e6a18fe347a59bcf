"""What teaching learns about defects: their kinds, the smallest caught, and where the known ones lie."""
