# Predicts a symptom score from voice recordings of 42 people with Parkinson's disease.
# Data: parkinsons_updrs.data of UCI Parkinsons Telemonitoring (Tsanas, Little, McSharry and
# Ramig 2009, doi:10.24432/C5ZS3N). Put it in examples/data/, or pass --set data.path=FILE.
#
# Expect a rejection. Split by row, this table scores well because the model recognises the
# patient. On new patients it does no better than a constant.
name: parkinsons
data:
  path: data/parkinsons_updrs.data
  user: "subject#"
  time: test_time
features:
  exclude: [motor_UPDRS]  # a part of the target
targets:
  - {column: total_UPDRS, task: regression}
