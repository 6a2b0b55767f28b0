pipeline: tickets
steps:
  - load: ../meta-models/tickets.yaml
    from: ${data}/tickets.csv
