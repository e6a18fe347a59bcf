"""The main loop's side of its worker processes, and what passes between them."""
