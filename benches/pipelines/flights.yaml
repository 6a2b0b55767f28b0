pipeline: flights
steps:
  - load: ../meta-models/airlines.yaml
    from: ${data}/airlines.csv
  - load: ../meta-models/airports.yaml
    from: ${data}/airports.csv
  - load: ../meta-models/planes.yaml
    from: ${data}/planes.csv
  - load: ../meta-models/flights.yaml
    from: ${data}/flights.csv
