"""The registry lists the built-in models. To add one, add its `Architecture` here."""

from . import dcn, linear, mlp, ranker, sequence, tabm
from .architecture import Architecture

ARCHITECTURES: dict[str, Architecture] = {
    architecture.name: architecture
    for architecture in (
        tabm.TabMArchitecture(),
        mlp.MlpArchitecture(),
        linear.LinearArchitecture(),
        dcn.DcnArchitecture(),
        ranker.RankerArchitecture(),
        sequence.GruArchitecture(),
        sequence.LstmArchitecture(),
        sequence.TcnArchitecture(),
    )
}

DEFAULT_FOR_TABLES = tabm.TabMArchitecture.name
DEFAULT_FOR_WINDOWS = sequence.TcnArchitecture.name
