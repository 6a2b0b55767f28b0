pipeline: visits
steps:
  - load: ../meta-models/members.yaml
    from: ${data}/members.csv
  - load: ../meta-models/visits.yaml
    from: ${data}/visits.csv
