"""Makes predictions with a trained model. Start reading at `predict.py`, then `scoring.py`."""
