"""Configuration, processes, deadlines, health and the control socket."""
