"""Scores the candidate and earlier versions on test users, and decides whether it may go live."""
