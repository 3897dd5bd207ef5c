"""The rows that hand a model's weights from one running process to another."""
