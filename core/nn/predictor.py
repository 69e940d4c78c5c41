"""The `Predictor` is the whole model, from raw feature values to each target's prediction."""

import torch
from torch import Tensor, nn

from ..documents import STORED
from ..errors import InputError
from ..examples.windows import real_steps
from ..features.schema import SCHEMA_FILE, FeatureSchema
from ..spec.model import Model
from ..store import Store
from ..tasks import Task, float64_constant
from .building import build_network
from .causal_encoder import CausalEncoder, EventScores
from .examples import has_any_value, mask_padding
from .item_ranker import ItemRanker
from .linear_path import LinearPath
from .networks.events import EventEncoder
from .networks.interface import Inputs, Shape
from .preprocess import Preprocess, PreprocessEvents
from .tensor_files import read_tensors, write_tensors

WEIGHTS_FILE = "weights.safetensors"

#: The untransformed numbers and the slots of padded events, as `EventSchema.raw_arrays` has them.
RawEvents = tuple[Tensor, Tensor]


class Predictor(nn.Module):
    """Joins the preprocessing, a network, and the conversion of its scores to predictions.

    Training calls `scores` on inputs that are already preprocessed. Export traces `forward`.
    """

    #: The constant predictor's scores. The network adds to them, so training starts at their loss.
    prior: Tensor
    has_prior: bool
    #: The factor by which calibration widens each interval. It exists only with intervals.
    interval_scales: Tensor

    def __init__(self, model: Model, schema: FeatureSchema) -> None:
        super().__init__()
        self.model = model
        self.schema = schema
        inputs = schema.with_leads()
        self.preprocess = Preprocess(inputs.numbers)
        self.preprocess_events = PreprocessEvents(schema.events) if schema.events else None
        priors = [
            target.initial_scores(_condition_rate(schema, target)) for target in schema.targets
        ]
        priors += [torch.zeros(2) for _ in schema.interval_targets]
        if schema.interval_targets:
            self.register_buffer("interval_scales", torch.ones(len(schema.interval_targets)))
        self.register_buffer("prior", torch.cat(priors))
        _update_has_prior(self)
        self.register_load_state_dict_post_hook(_update_has_prior)
        self._target_widths = [len(prior) for prior in priors]
        self.shape = Shape(
            numbers=self.preprocess.width,
            categories=[feature.slots for feature in inputs.categorical],
            outputs=len(self.prior),
            length=schema.view.length if schema.view.is_sequence else None,
            every_step=schema.view.every_step,
            sample=tuple(schema.samples.shape) if schema.samples else None,
            percentiles=[feature.percentiles for feature in inputs.numeric],
            events=self.preprocess_events.shape if self.preprocess_events else None,
        )
        self.network = build_network(model, self.shape)
        self.event_encoder = self.causal_encoder = None
        tasks_read_events = all(target.event_vocabulary() is not None for target in schema.targets)
        if self.shape.events and not model.architecture().reads_events and not tasks_read_events:
            sizes = (self.shape.events, self.shape.outputs)
            if schema.events and schema.events.passes:
                self.causal_encoder = CausalEncoder(schema.events, *sizes)
            else:
                self.event_encoder = EventEncoder(*sizes)
        self.linear_path = None
        if inputs.numeric and any(target.HAS_LINEAR_PATH for target in schema.targets):
            self.linear_path = LinearPath(inputs, self.shape.outputs)
        self.rankers = nn.ModuleDict()  # by the index of their target
        for index, target in enumerate(schema.targets):
            if schema.events and (ranking := target.ranking()):
                context = self._target_widths[index]
                self.rankers[str(index)] = ItemRanker(ranking, schema.events, context)
        self._member_dims = 3 if self.shape.every_step else 2  # of one ensemble member's scores

    def scores(self, inputs: Inputs, event_scores: EventScores | None = None) -> list[Tensor]:
        """Returns each target's scores, then two scores for each interval.

        An ensemble's scores have an extra first axis for its members. The causal encoder is the
        last member, unless the inputs have no events because it reads them in passes. The caller
        may then give its scores as `event_scores`.
        """
        scores = self.network(inputs)
        extra_dims = scores.dim() - self._member_dims
        if extra_dims not in (0, 1) or scores.shape[-1] != self.shape.outputs:
            leading_axes = "batch, length" if self.shape.every_step else "batch"
            raise InputError(
                f"{self.model.name} returned the shape {list(scores.shape)}. It must return "
                f"[{leading_axes}, {self.shape.outputs}]."
            )
        if self.event_encoder:
            scores = scores + self.event_encoder(inputs.events)
        if self.linear_path:
            reads_last_step = self.shape.length and not self.shape.every_step
            numbers = inputs.numbers[:, -1] if reads_last_step else inputs.numbers
            scores = self.linear_path(scores, numbers)
        if self.causal_encoder and inputs.events:
            event_scores = self.causal_encoder.forward(inputs.events)
        if event_scores:
            members = scores if extra_dims else scores[None]
            own = torch.where(event_scores.has_events, event_scores.scores, members.mean(0))
            scores = torch.cat([members, own[None]])
        by_target = self.by_target(scores)
        for key, ranker in self.rankers.items():
            by_target[int(key)] = ranker(self.average_members(by_target[int(key)]), inputs.events)
        return by_target

    def by_target(self, scores: Tensor) -> list[Tensor]:
        """Adds the prior to a network's scores, and splits them."""
        if self.has_prior:
            scores = scores + self.prior
        is_whole = len(self._target_widths) == 1
        return [scores] if is_whole else list(scores.split(self._target_widths, -1))

    def average_members(self, values: Tensor) -> Tensor:
        """Returns the mean over an ensemble's members, or the values of a single model."""
        if self.causal_encoder:
            share = self.causal_encoder.share
            return (1 - share) * values[:-1].mean(0) + share * values[-1]
        return values.mean(0) if values.dim() > self._member_dims else values

    def to_predictions(self, scores: list[Tensor], is_final: bool = True) -> list[Tensor]:
        """Returns the outputs that `output_names` lists or, unless final, what folds average."""
        targets = self.schema.targets
        by_target: dict[str, dict[str, Tensor]] = {}
        for target, score in zip(targets, scores, strict=False):
            own = by_target[target.name] = target.predict(score, self.average_members)
            if target.given:
                own["pred"] = own["pred"] * by_target[target.given]["pred"]
        for index, target in enumerate(self.schema.interval_targets):
            own, bounds = by_target[target.name], self.average_members(scores[len(targets) + index])
            own |= target.predict_interval(own["pred"], bounds, self.interval_scales[index])
        outputs = [by_target[target.name][kind] for target, kind in self.schema.outputs]
        if self.schema.score:
            terms = [
                by_target[name]["pred"].double() * float64_constant(weight, like=self.prior)
                for name, weight in self.schema.score.items()
            ]
            outputs.append(sum(terms[1:], start=terms[0]))
        return choose_outputs(self.schema, outputs) if is_final else outputs

    def forward(
        self,
        raw_numbers: Tensor,
        categories: Tensor,
        samples: Tensor | None = None,
        raw_events: RawEvents | None = None,
        is_final: bool = True,
        event_scores: EventScores | None = None,
    ) -> list[Tensor]:
        numbers = self.preprocess(raw_numbers)
        if self.schema.view.is_sequence:
            is_real = real_steps(has_any_value(raw_numbers, categories).float())
            inputs = mask_padding(numbers, categories, is_real)
        else:
            inputs = Inputs(numbers, categories, samples=samples)
        if self.preprocess_events and raw_events:
            inputs = inputs._replace(events=self.preprocess_events(*raw_events))
        return self.to_predictions(self.scores(inputs, event_scores), is_final)

    def without_events(self) -> "Predictor":
        """Returns the model of the aggregates alone."""
        predictor = Predictor(self.model, self.schema.model_copy(update={"events": None}))
        state = self.state_dict()
        predictor.load_state_dict({name: state[name] for name in predictor.state_dict()})
        return predictor.to(self.prior.device)

    def to_bytes(self) -> bytes:
        return write_tensors(self.state_dict(), {"model": self.model.model_dump()})

    @classmethod
    def load(cls, store: Store, folder: str) -> "Predictor":
        """Loads a model in eval mode from the train step's output or from a bundle."""
        schema = store.load(f"{folder}/{SCHEMA_FILE}", FeatureSchema)
        path = f"{folder}/{WEIGHTS_FILE}"
        tensors, header = read_tensors(store.require(path), store.uri(path))
        predictor = cls(Model.model_validate(header["model"], context=STORED), schema)
        predictor.load_state_dict(tensors)
        return predictor.eval()


def choose_outputs(schema: FeatureSchema, outputs: list[Tensor]) -> list[Tensor]:
    """Lets each target finish its outputs, as by keeping the best items."""
    by_name = dict(zip(schema.output_names, outputs, strict=True))
    for target in schema.targets:
        own = {kind: by_name[target.output_name(kind)] for kind in target.output_widths}
        by_name |= {target.output_name(kind): value for kind, value in target.choose(own).items()}
    return list(by_name.values())


def _update_has_prior(predictor: Predictor, _incompatible_keys: object = None) -> None:
    """Records whether the prior is non-zero. Adding zeros slows a small model by a few percent."""
    predictor.has_prior = predictor.prior.is_meta or bool(predictor.prior.any())


def _condition_rate(schema: FeatureSchema, target: Task) -> float:
    return schema.targets[schema.target_index(target.given)].constant[0] if target.given else 1.0
