"""What every process needs from its machine: settings, logging and its disk."""
