"""Both detectors in torch, with what teaches and exports them."""
