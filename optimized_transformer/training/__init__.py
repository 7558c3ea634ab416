"""Training: the step, its schedule, checkpoints and TensorBoard. Start at `loop.train`."""
