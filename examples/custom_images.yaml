# Your own dataset: a table lists an image a row. `python examples/prepare_scans.py` generates
# both. To read them from MinIO, copy the folder there and change `path` and `root`.
name: scans
data:
  path: data/scans/scans.csv
  user: patient
  samples: {column: file, root: data/scans, dataset: "custom_models:Scans"}
targets:
  - {column: striped, task: binary}
model: {name: "custom_models:ScanNet"}
train: {epochs: 8, batch_size: 32, learning_rate: 0.02}
