"""Picture files and tensorflow-datasets image sets, read as uint8 pixels."""
