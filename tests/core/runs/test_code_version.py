import pytest

from userfold.core.runs import steps as module


@pytest.mark.parametrize(
    "path", ["core/training/loop.py", "pipelines/federation/pooling.py", "core/report/a.html"]
)
def test_an_edit_to_code_that_shapes_an_output_changes_the_version(tmp_path, monkeypatch, path):
    monkeypatch.setattr(module, "__file__", str(tmp_path / "core/runs/steps.py"))
    uncached_version = module.code_version.__wrapped__
    file = tmp_path / path
    file.parent.mkdir(parents=True)
    file.write_text("before")
    before = uncached_version()
    file.write_text("after")
    assert uncached_version() != before
