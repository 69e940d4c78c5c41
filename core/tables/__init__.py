"""Reading users' files into typed Arrow tables."""
