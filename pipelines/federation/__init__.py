"""Runs federated training across real sites.

`server.py` and `site.py` are the two ends, and exchange only what `messages.py` defines. `apps.py`,
`hosting.py` and `relay.py` carry those messages over Flower. The rounds and the clients' updates
are in `core/training/federated/`, because the train step simulates a federation with them too.
"""
