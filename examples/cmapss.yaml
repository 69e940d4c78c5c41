# How many cycles has a jet engine left? Each engine is a user.
# `python examples/prepare_cmapss.py FOLDER` writes the tables from NASA's C-MAPSS FD001 files.
name: cmapss
data:
  path: data/cmapss/train.csv
  user: unit
  time: cycle
targets:
  - {column: rul, task: regression}
window: {length: 30}
