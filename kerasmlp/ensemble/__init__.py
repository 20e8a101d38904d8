"""From networks to a model: presets over folds, their blend and calibration, and the checks for shift.

A run with one network goes the same way, as an ensemble of one.
"""
