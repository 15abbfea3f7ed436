"""`jobreaper ps`: every process of this node, with its job and a verdict."""
