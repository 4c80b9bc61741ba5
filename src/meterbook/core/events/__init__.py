"""What a sender reports, and what it means. Pure: no clock, no database."""
