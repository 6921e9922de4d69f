"""Flask-Jerb against itself: each feature, large stores, long runs and the worker's footprint."""
