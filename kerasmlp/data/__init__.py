"""Every source of examples becomes the same small `Dataset` of arrays plus a schema."""
