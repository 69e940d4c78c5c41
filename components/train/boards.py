"""TensorBoard logs."""

import io

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from .progress import Epoch

EVENTS_FILE = "events.out.tfevents.0.userfold"


def event_file(epochs: list[Epoch]) -> bytes:
    """The whole history each time: an object cannot be appended to, and a retry repeats nothing."""
    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for epoch in epochs:
        scalars = {"train/loss": epoch.train_loss, "train/learning_rate": epoch.rate}
        scalars |= {f"val/{name}": value for name, value in epoch.validation.items()}
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        event = Event(wall_time=epoch.ended, step=epoch.step, summary={"value": values})
        writer.write(event.SerializeToString())
    return content.getvalue()
