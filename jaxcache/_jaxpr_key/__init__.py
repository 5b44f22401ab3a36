"""The jaxpr key: from a traced program straight to its exact key, with no lowering."""
