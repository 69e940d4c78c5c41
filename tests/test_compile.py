import yaml
from support.job import ROOT

from userfold.core import load_spec
from userfold.pipelines import compile_pipeline


def test_only_the_train_step_asks_for_a_gpu(tmp_path):
    compile_pipeline(load_spec(ROOT / "examples/flights.yaml"), tmp_path / "p.yaml", gpus=2)
    pipeline, _ = yaml.safe_load_all((tmp_path / "p.yaml").read_text())
    asked = {
        name: accelerator["resourceCount"]
        for name, executor in pipeline["deploymentSpec"]["executors"].items()
        if (accelerator := executor["container"].get("resources", {}).get("accelerator"))
    }
    assert asked == {"exec-train": "2"}
    assert not any(task["cachingOptions"] for task in pipeline["root"]["dag"]["tasks"].values())
