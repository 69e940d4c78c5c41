"""Defines `userfold verify`, which tests an installation with one real run."""

import uuid
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Argument, Option

from ..core.errors import Failure, InputError
from ..core.images import DEFAULT_IMAGE
from ..core.locations import DEFAULT_CLUSTER_STORE, S3, absolute
from ..core.signals import on_stop_signals
from ..core.spec import Spec, load_spec, parse_spec
from .cluster import connect, flag_overrides, print_to_stderr
from .options import CaFile, Gpus, Host, Image, Namespace, Overrides, StoreUri, UiUrl

#: The demo's model scores about 0.805 on the fresh rows below. Random guessing scores 0.5.
_MIN_ROC_AUC = 0.7


def verify(
    spec: Annotated[
        Path | None,
        Argument(
            metavar="[SPEC]", help="A spec whose `cluster` section to use. The rest is ignored."
        ),
    ] = None,
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    timeout: Annotated[
        float,
        Option(min=0, metavar="MINUTES", help="Terminate the run if it takes longer than this."),
    ] = 45,
    keep: Annotated[
        bool, Option("--keep", help="Skip the clean-up, so that you can inspect a failure.")
    ] = False,
    host: Host = None,
    ui_url: UiUrl = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Test the installation: run the demo on Kubeflow, check its model, and clean up."""
    from ..pipelines.kubeflow.verification import Verification
    from .demo_data import DEMO_ROWS, generate_visits

    store = absolute(store)
    job = _throwaway_spec(spec, [*(overrides or []), *flag_overrides(image, gpus)], store)
    kubeflow = connect(host, namespace, ca_file, ui_url)
    verification = Verification(kubeflow, job, store, print_to_stderr)
    verification.check_name_is_free()
    try:
        with on_stop_signals(_interrupt):
            verification.run(generate_visits(DEMO_ROWS), 60 * timeout)
            roc_auc = verification.score_promoted_model(generate_visits(5000, week=5))
    finally:
        leftovers = [] if keep else verification.clean_up()
        for message in leftovers:
            print_to_stderr(message)
        if keep:
            print_to_stderr(
                f"Kept the run, experiment, pipeline and store folder named {job.name}."
            )
        elif not leftovers:
            print_to_stderr(
                f"Removed the run, experiment, pipeline and store folder named {job.name}."
            )
    if roc_auc < _MIN_ROC_AUC:
        raise Failure(
            f"The promoted model has a ROC AUC of {roc_auc:.3f} on fresh rows, and should have at "
            f"least {_MIN_ROC_AUC}. Check that the image is built from this version of userfold."
        )
    print(f"The installation works. The promoted model has a ROC AUC of {roc_auc:.3f}.")
    if leftovers:
        raise Failure("Not everything could be removed. The lines above say what is left.")


def _throwaway_spec(file: Path | None, overrides: list[str], store: str) -> Spec:
    """Returns the demo's spec, with a random name and the user's `cluster` section."""
    from .demo_data import DEMO_SPEC

    if not store.startswith(S3):
        raise InputError(f"Pods cannot see {store}. Set --store to an s3:// URI.")
    unsupported = [text for text in overrides if not text.strip().startswith("cluster")]
    if unsupported:
        raise InputError(f"`verify` takes only cluster.* keys in --set, not {unsupported[0]!r}.")
    base_spec = load_spec(file, overrides) if file else parse_spec(DEMO_SPEC, overrides)
    cluster = base_spec.cluster
    if cluster.image == DEFAULT_IMAGE:
        print_to_stderr(
            f"Warning: the image {DEFAULT_IMAGE} is not published. Build and push your own, and "
            "give it in --image."
        )
    name = f"verify-{uuid.uuid4().hex[:10]}"
    own_settings = [f"name={name}", f"data.path={store}/{name}/data/events.csv"]
    demo = parse_spec(DEMO_SPEC, [*own_settings, "notify.events=[]", "mlflow.enabled=false"])
    return demo.model_copy(update={"cluster": cluster})


def _interrupt() -> NoReturn:
    raise Failure("The command was interrupted before the run ended.")
