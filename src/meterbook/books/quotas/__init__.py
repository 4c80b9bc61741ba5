"""What was left of each upstream's quota, at moments in time."""
