"""Renders a pipeline's graph, for Kubeflow or for Argo alone."""
