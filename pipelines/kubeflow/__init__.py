"""Uploads, runs and schedules pipelines on a Kubeflow Pipelines server."""
