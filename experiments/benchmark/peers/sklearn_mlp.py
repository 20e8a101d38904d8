"""scikit-learn's MLP, in float32."""

import numpy as np
from common import finish, job, mnist, run_epochs
from sklearn.neural_network import MLPClassifier

settings = job()
pixels, labels = mnist()
inputs = pixels / np.float32(255)
model = MLPClassifier(settings["hidden"], batch_size=settings["batch_size"], alpha=0)
finish(run_epochs(settings["epochs"], lambda: model.partial_fit(inputs, labels, classes=np.arange(10)).loss_))
