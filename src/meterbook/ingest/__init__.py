"""Takes in calls: the sources turn outside records into events, and the collector stores them."""
