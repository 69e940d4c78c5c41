"""TensorBoard logs."""

import io

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from .history import TrainingHistory

EVENTS_FILE = "events.out.tfevents.0.userfold"


def event_file(progress: TrainingHistory) -> bytes:
    """The whole history each time: an object cannot be appended to, and a retry repeats nothing."""
    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    points = []
    for epoch in progress.epochs:
        scalars = {"train/loss": epoch.train_loss, "train/learning_rate": epoch.learning_rate}
        scalars |= {f"val/{name}": value for name, value in epoch.validation.items()}
        points.append((epoch.step, epoch.ended, scalars))
    for done in progress.rounds:
        facts = done.model_dump(exclude={"number", "ended"}, exclude_none=True)
        points.append((done.number, done.ended, {f"round/{k}": v for k, v in facts.items()}))
    for step, ended, scalars in sorted(points, key=lambda point: point[0]):
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        writer.write(
            Event(wall_time=ended, step=step, summary={"value": values}).SerializeToString()
        )
    return content.getvalue()
