"""What runs a network, and how the best one that passes validation is chosen. `gpu` has the card's part."""
