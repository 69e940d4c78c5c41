"""An example is a user, a time and a range of their events. Two choices make one.

Its kind (`kinds.py`) says which examples the tables give, and its view (`views.py`) says which of
their rows the model reads. Between the two, `features.py` adds aggregates of each example's past.
"""
