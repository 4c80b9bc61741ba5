"""The changes that an admin makes to the books. Each is booked like any other change."""
