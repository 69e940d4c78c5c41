"""Compiles any of our pipelines, for Kubeflow or for Argo alone."""
