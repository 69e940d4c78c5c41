# Your own model and loss: the number of pages that three visits in five stay under.
# It reads the events that `userfold demo` writes, when run in the repository's root.
name: pages
data:
  path: ../userfold-demo/events.csv
  user: user_id
  time: visited_at
targets:
  - column: pages
    task: regression
    loss: custom_models:Pinball
    loss_options: {quantile: 0.6}
model:
  name: custom_models:Gated
  options: {width: 16}
