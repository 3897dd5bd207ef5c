"""Measures steps of TensorFlow that move a tensor between two worker tasks."""
