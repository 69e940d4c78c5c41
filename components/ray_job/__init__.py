"""Runs a data step or scoring as a KubeRay RayJob, for `cluster.data_pods`.

The step's own pod starts the step. If it has nothing to reuse, `submitting.py` sends the same call
to a job, where `driver.py` makes it on Ray. The log and the artifacts return through the store.
"""
