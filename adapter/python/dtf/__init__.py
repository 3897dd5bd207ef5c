"""RDMA and shared memory for TensorFlow's tensors. `import dtf.tensorflow` registers the protocols."""
