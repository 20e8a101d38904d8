"""Default CatBoost, RealMLP or scikit-learn MLP, from two CSV files."""

import json

import numpy as np
import pandas as pd
from common import job

settings = job()
regression, time = settings["task"] == "regression", settings.get("time")
train, test = (pd.read_csv(settings[name]) for name in ("train_data", "test_data"))
train_targets, test_targets = (frame.pop(settings["target"]) for frame in (train, test))
dated = [name for name in train if train[name].astype(str).str.fullmatch(r"\d{4}-\d\d-\d\d").all()]
for frame in (train, test):
    if settings.get("group"):
        del frame[settings["group"]]
    for name in dated:
        dates, left_out = pd.to_datetime(frame.pop(name)).dt, name == time and settings.get("without_time")
        for part in () if left_out else ("year", "month", "day", "day_of_week"):
            frame[f"{name}_{part}"] = getattr(dates, part)
categories = list(train.select_dtypes(exclude="number"))
for frame in (train, test):
    frame[categories] = frame[categories].fillna("").astype(str)

if settings["peer"] == "catboost":
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if regression else CatBoostClassifier
    model = kind(cat_features=categories, random_seed=settings["seed"], verbose=0, allow_writing_files=False)
elif settings["peer"] == "realmlp":
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    # RealMLP takes no missing numbers.
    medians = train.median(numeric_only=True)
    train, test = (frame.fillna(medians).astype(dict.fromkeys(categories, "category")) for frame in (train, test))
    model = (RealMLP_TD_Regressor if regression else RealMLP_TD_Classifier)(random_state=settings["seed"], verbosity=0)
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

model.fit(train, train_targets)
if regression:
    error = loss = np.sqrt(np.mean((np.ravel(model.predict(test)) - test_targets) ** 2))
else:
    shares, classes = model.predict_proba(test), np.asarray(model.classes_)
    error = 100 * np.mean(classes[shares.argmax(axis=1)] != test_targets)
    loss = -np.log((shares * (classes == test_targets.to_numpy()[:, None])).sum(axis=1).clip(1e-15)).mean()
print(json.dumps({"error": float(error), "loss": float(loss)}))
