"""The TensorFlow code: networks, the step and its loop, replicas, checkpoints and summaries."""
