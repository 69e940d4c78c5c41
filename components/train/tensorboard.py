"""This module turns the training history into a TensorBoard event file."""

import io

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from .history import TrainingHistory

EVENTS_FILE = "events.out.tfevents.0.userfold"


def encode_events(history: TrainingHistory) -> bytes:
    """Returns an event file with the whole history.

    The file is rewritten each time, because an object store cannot append to it. This also keeps
    a retry from logging an epoch twice.
    """
    events = []
    for epoch in history.epochs:
        scalars = {"train/loss": epoch.train_loss, "train/learning_rate": epoch.learning_rate}
        scalars |= {f"val/{name}": value for name, value in epoch.validation.items()}
        events.append(_scalar_event(epoch.step, epoch.ended, scalars))
    for record in history.rounds:
        fields = record.model_dump(exclude={"number", "ended"}, exclude_none=True)
        scalars = {f"round/{name}": value for name, value in fields.items()}
        events.append(_scalar_event(record.number, record.ended, scalars))

    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for event in sorted(events, key=lambda event: event.step):
        writer.write(event.SerializeToString())
    return content.getvalue()


def _scalar_event(step: int, wall_time: float, scalars: dict[str, float]) -> Event:
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    return Event(wall_time=wall_time, step=step, summary={"value": values})
