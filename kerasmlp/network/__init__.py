"""One Keras model from start to finish: its data, its initial weights, its training, and its file. See `train.py`."""
