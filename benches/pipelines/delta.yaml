pipeline: delta
steps:
  - load: ../meta-models/person.yaml
    source: crm
    from: ${data}/delta.csv
