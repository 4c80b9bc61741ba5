"""The schema, migrations and transactions, and every difference between the two databases."""
