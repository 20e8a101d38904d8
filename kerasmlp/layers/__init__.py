"""The few layers that Keras lacks. They are for training: a saved model holds stock layers alone."""
