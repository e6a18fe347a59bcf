"""GenICam cameras, through harvesters and a maker's GenTL producer."""
