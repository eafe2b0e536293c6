"""What a training run, or serving a model, would cost."""
