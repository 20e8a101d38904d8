"""A trained model as plain data, which predicts and scores with NumPy. Nothing here imports TensorFlow."""
