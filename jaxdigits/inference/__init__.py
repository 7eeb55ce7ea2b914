"""Using a trained model: classifiers and ensembles, prediction, calibration and evaluation."""
