"""How each type of value is described, by its bytes and types and never by its `repr`."""
