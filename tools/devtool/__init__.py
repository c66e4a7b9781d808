"""The implementation of ./dev. It runs on the system Python with the standard library alone."""
