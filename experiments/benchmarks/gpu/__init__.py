"""The training step on a GPU host that has no TensorFlow: `write` here, and `run` there."""
