"""Federated learning: the server's rounds, the clients' updates, and simulated clients.

Real sites run the same rounds and updates. `pipelines/federation/` carries their messages.
"""
