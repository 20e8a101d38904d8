"""Default CatBoost, or scikit-learn's default MLP on scaled and one-hot columns, from two CSV files."""

import json

import numpy as np
import pandas as pd
from common import job

settings = job()
regression = settings["task"] == "regression"
train, test = (pd.read_csv(settings[name]) for name in ("train_data", "test_data"))
train_targets, test_targets = (frame.pop("target") for frame in (train, test))
categories = list(train.select_dtypes(exclude="number"))
for frame in (train, test):
    frame[categories] = frame[categories].fillna("").astype(str)

if settings["peer"] == "catboost":
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if regression else CatBoostClassifier
    model = kind(cat_features=categories, random_seed=settings["seed"], verbose=0, allow_writing_files=False)
else:
    from sklearn.compose import TransformedTargetRegressor, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categories), remainder=make_pipeline(SimpleImputer(), StandardScaler())
    )
    network = (MLPRegressor if regression else MLPClassifier)(random_state=settings["seed"])
    model = make_pipeline(
        columns, TransformedTargetRegressor(network, transformer=StandardScaler()) if regression else network
    )

predicted = np.ravel(model.fit(train, train_targets).predict(test))
error = np.sqrt(np.mean((predicted - test_targets) ** 2)) if regression else 100 * np.mean(predicted != test_targets)
print(json.dumps({"error": float(error)}))
