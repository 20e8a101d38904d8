"""Readers, which turn every source into `Rows`, and the step that splits them."""
