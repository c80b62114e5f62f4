"""Device selection and multi-process training."""
