"""Federated training: the rounds and the client update, which real sites share."""
