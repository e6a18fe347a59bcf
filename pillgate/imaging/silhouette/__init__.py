"""Finds a tablet by the outline and colours that its product was taught with."""
