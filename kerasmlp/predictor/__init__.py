"""The fitted model as plain data, its forward pass and its scores. Nothing here imports TensorFlow."""
