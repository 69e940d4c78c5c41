"""The typed outputs through which steps meet, and how they are stored."""
