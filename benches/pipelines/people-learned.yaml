pipeline: people_learned
steps:
  - load: ../meta-models/person-learned.yaml
    source: crm
    from: ${data}/crm.csv
  - load: ../meta-models/person-learned.yaml
    source: billing
    from: ${data}/billing.csv
  - resolve: ../meta-models/person-learned.yaml
