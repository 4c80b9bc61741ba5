"""Sample books, made through the real pipeline."""
