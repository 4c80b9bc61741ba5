"""The background work. Any number of workers can run at once: locks and checkpoints order them."""
