"""Settings, the run folder, scores and errors. Nothing here imports TensorFlow."""
