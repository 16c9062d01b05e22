"""Adapters that present torch modules, scikit-learn estimators and ONNX graphs as classifiers of windows."""
